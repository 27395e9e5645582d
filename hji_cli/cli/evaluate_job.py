"""The run that hji-eval works on, and where its output may go."""

import os
from pathlib import Path

from hji_cli.cli.evaluate_config import EvalConfig
from hji_cli.errors import InputError
from hji_cli.problem.game import Slice
from hji_cli.run.machine import choose_device
from hji_cli.solvers.solution import Solution
from hji_cli.storage.checkpoint import find_checkpoint, open_run, read_checkpoint
from hji_cli.storage.run_directory import CONFIG, LOG, METRICS, SUMMARY


class Evaluation:
    def __init__(self, config: EvalConfig, checkpoint: Path):
        self.config, self.file = config, find_checkpoint(checkpoint)
        self.other: Solution | None = None
        files = [self.file, *([find_checkpoint(config.against)] if config.against else [])]
        # A user's game may be compared with the built-in that it copies.
        mixed = len(files) == 2 and _is_custom(files[0]) != _is_custom(files[1])
        games = [None if mixed and not _is_custom(file) else config.game for file in files]
        device = choose_device(config.device)
        self.run = open_run(self.file, games[0], device)
        self.solution, self.equation = self.run.solution, self.run.solution.equation
        if config.against:
            other = open_run(files[1], games[1], device)
            self.other = other.solution
            mine, theirs = self.equation, self.other.equation
            if (mine.d, mine.T) != (theirs.d, theirs.T):
                sizes = f"{theirs.d} states and T = {theirs.T:g}, not {mine.d} and {mine.T:g}"
                raise InputError(f"against={config.against} has {sizes}")
            if other.spec != self.run.spec:
                print(f"Note: {config.against} was given another game, or other parameters.")
        runs = [file.parent.parent for file in files]
        kept = [run / name for run in runs for name in (CONFIG, LOG, METRICS, SUMMARY)]
        self._inputs = [*files, *kept, config.points, config.game]
        for key, path in {"out": config.out, "export": config.export}.items():
            if path:
                self.writable(key, path)

    @property
    def plots(self) -> Path:
        """A checkpoint on its own gets a folder of its own, so that it overwrites no other's."""
        if self.config.plots:
            return self.config.plots
        if self.run.directory:
            return self.run.directory / "plots"
        return self.file.with_name(f"{self.file.stem}_plots")

    def writable(self, key: str, path: Path) -> Path:
        """The file to write for `path`, unless that would destroy an input or a run's record."""
        if path.exists():
            if not path.is_file():
                raise InputError(f"{key}={path} is a directory or a device; name a file")
            for kept in self._inputs:
                if kept and kept.exists() and path.samefile(kept):
                    raise InputError(f"{key}={path} would overwrite {kept}; name another file")
        path = Path(os.path.realpath(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def plot_slice(self) -> None:
        from hji_cli.report.planes import plot_value
        from hji_cli.report.plots import plot_times

        (u, v), origin = self.section()
        times = self._times() or plot_times(self.equation)
        if len(times) > 8:
            raise InputError(f"times: a slice shows at most 8, not {len(times)}")
        path = self.plots / f"slice_{u}_{v}.png"
        print(f"The slice is in {plot_value(path, self.solution, Slice(u, v, origin), times)}")

    def export(self, path: Path) -> None:
        from hji_cli.storage.export import write_controller, write_value_grid

        file = self.writable("export", path)
        if path.suffix == ".pt2":
            write_controller(file, self.solution)
            print(f"The controller is in {path}; call torch.export.load(FILE).module()(t, x)")
        else:
            states, origin = self.section()
            times = self._times() or [self.equation.T * i / 10 for i in range(11)]
            shape = write_value_grid(file, self.solution, states, origin, times, self.config.nodes)
            print(f"The value on a grid of {' × '.join(map(str, shape))}, time first, is in {path}")

    def _times(self) -> list[float] | None:
        for t in self.config.times or ():
            if not 0 <= t <= self.equation.T:
                raise InputError(f"times must be in [0, {self.equation.T:g}], not {t:g}")
        return self.config.times

    def section(self) -> tuple[list[int], list[float]]:
        """The states that vary, and a state (d,) that holds the others' places."""
        domain, named = self.equation.domain, self.config.slice
        origin = domain.centre.tolist()
        if named is None:
            return list(range(domain.dim)), origin
        states = [self._state("slice", name) for name in named]
        if len(states) != 2 or states[0] == states[1]:
            raise InputError(f"slice must be two different states, not {named}")
        for name, place in self.config.at.items():
            index = self._state("at", name)
            if index in states:
                raise InputError(f"at.{name}: that state is one of the slice's two")
            if type(place) not in (int, float) or not abs(place) < 1e30:
                raise InputError(f"at.{name} must be a number, not {place!r}")
            lower, upper = domain.lower[index], domain.upper[index]
            free = self.config.extrapolate or index in self.equation.game.periodic
            if not (free or lower <= place <= upper):
                outside = f"at.{name}={place:g} is outside the domain's [{lower:g}, {upper:g}]"
                raise InputError(f"{outside}; extrapolate=true goes on there")
            origin[index] = place
        return states, origin

    def _state(self, key: str, name: int | str) -> int:
        """A state by its name, as x3, or by its index."""
        names = self.equation.game.state_names
        indices = {f"{prefix}{i}": i for prefix in ("", "x") for i in range(len(names))}
        indices |= {name: i for i, name in enumerate(names)}
        if str(name) not in indices:
            known = ", ".join(names if len(names) <= 12 else [*names[:3], "…", names[-1]])
            raise InputError(f"{key}: there is no state {name}; the states are {known}")
        return indices[str(name)]


def _is_custom(file: Path) -> bool:
    return read_checkpoint(file)["config"]["problem"]["name"] == "custom"
