"""What `solve` and `load` return: a solution, its history, and everything to do with it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from hji_cli.analysis.score import Score
from hji_cli.errors import InputError, plain_errors
from hji_cli.query import checked_times, count, held_state, number, state_pair, warn
from hji_cli.recipe import Recipe
from hji_cli.solvers.settings import Settings
from hji_cli.solvers.solution import Solution
from hji_cli.storage.checkpoint import write_checkpoint
from hji_cli.storage.guard import Kind, guard
from hji_cli.storage.points import early_times, last_time
from hji_cli.value_function import File, ValueFunction

# These take long to import, so each method brings in what it needs.
if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from hji_cli.analysis.exploit import Exploitation
    from hji_cli.analysis.filter import SafetyFilter
    from hji_cli.analysis.safety import Safety
    from hji_cli.analysis.verdict import Assessment
    from hji_cli.references import Reference
    from hji_cli.run.scoring import Scorer

MOST_PANELS = 8
CONFIDENCE = 0.999999
Places = Mapping[Any, float] | None  # where a slice holds the other states, by name or index


class Result(ValueFunction):
    """A solved game. `content` is its checkpoint, and `directory` its run's, if it has one."""

    def __init__(
        self,
        solution: Solution,
        *,
        content: dict[str, Any],
        directory: Path | None = None,
        extrapolate: bool = False,
    ):
        super().__init__(solution, extrapolate)
        self.content, self.directory = content, directory
        status, finished_at = self.summary["status"], self.summary.get("solution_step")
        if status != "finished":
            stop = f"{status} at step {self.summary['steps']:,}"
            warn(
                f"This run is unfinished ({stop}), so its answers may be far off."
                if finished_at is None
                else f"Further training is unfinished ({stop}); this is the finished result of "
                f"step {finished_at:,}."
            )

    def __repr__(self) -> str:
        summary, method = self.summary, self.content["config"]["method"]
        lines = [
            f"{type(self.game).__name__}, d = {self.equation.d}, T = {self.game.horizon:g}, "
            f"method={method}; {summary['status']} after {summary['steps']:,} steps and "
            f"{summary['seconds']:.1f} s."
        ]
        if self.verdict:
            error = self.estimated_error
            estimate = "" if error is None else f" Estimated error {error:.1e}."
            lines.append(f"Verdict: {self.verdict}.{estimate}")
        if self.summary.get("safety") and self.safety:
            lines.append(self.safety.lines()[0])
        return "\n".join(lines)

    # What the run found

    @property
    def summary(self) -> dict[str, Any]:
        """What summary.json holds."""
        return self.content["summary"]

    @property
    def verdict(self) -> str | None:
        """good, rough or bad; None if no estimate was made."""
        return self.summary.get("verdict")

    @property
    def estimated_error(self) -> float | None:
        """Relative L2 over the domain, found without a reference."""
        return self.summary.get("estimated_error")

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each policy iteration."""
        import pandas as pd

        return pd.DataFrame(self.content["metrics"])

    @property
    def safety(self) -> Safety | None:
        """A tube's false rate and certified margin, measured here if the run did not."""
        from hji_cli.analysis.safety import Safety

        if stored := self.summary.get("safety"):
            return Safety.from_summary(stored)
        return self.certify() if self.equation.is_tube else None

    @property
    def reference(self) -> Reference | None:
        """A built-in game's true value, if it is at hand."""
        return self._scorer.reference

    # The safety filter

    def filter(
        self,
        t: Any,
        x: Any,
        nominal: Any,
        *,
        margin: float | None = None,
        rate: float | None = None,
    ) -> Any:
        """The admissible action nearest to `nominal` that keeps a tube's state safe, (…, m).

        The value may near the `margin` at the relative `rate`, and no faster.
        """
        query, barrier = self._query(t, x), self._filter
        margin = self.filter_margin if margin is None else number("margin", margin)
        rate = barrier.rate if rate is None else number("rate", rate)
        settings = np.full((query.n, 2), (margin, rate), query.states.dtype)
        arrays = query.times, query.states, query.actions("nominal", nominal), settings
        found: Any = (
            barrier.one_state(*arrays) if query.n == 1 else barrier(*map(query.tensor, arrays))
        )
        action, covered = found
        if not (self.extrapolate or covered.all()):
            warn("The state has left the region that training covered; safety is not assured.")
        return query.answer(action)

    @cached_property
    def filter_margin(self) -> float:
        """The certified margin, raised by as much as a trial of the filter shows it to need."""
        barrier, safety = self._filter, self.safety
        assert safety is not None
        if not safety.certified_share:
            warn("No margin is certified, so the filter overrides every nominal action.")
        return barrier.working_margin(safety)

    # How good it is

    @plain_errors()
    def assess(
        self, seed: int = 0, risk: float | None = None, confidence: float = CONFIDENCE
    ) -> Assessment:
        """Estimate the error afresh. `verdict`, `estimated_error` and `safety` then follow it."""
        from hji_cli.analysis.estimate import assess

        assessment = assess(self.solution, seed, self._recipe.analysis, risk, confidence)
        self._update(assessment.summary())
        return assessment

    @plain_errors()
    def certify(
        self, risk: float | None = None, confidence: float = CONFIDENCE, seed: int = 0
    ) -> Safety:
        """Certify a tube's margin afresh. `safety`, `filter` and the plots then follow it."""
        from hji_cli.analysis.safety import certify

        safety = certify(self.solution, risk, confidence, seed, self._recipe.analysis)
        self._update({"safety": safety.summary()})
        return safety

    @plain_errors()
    def exploit(self, seed: int = 0) -> Exploitation:
        """How much each player could gain by a best response to the other's policy."""
        from hji_cli.analysis.exploit import exploit
        from hji_cli.run.console import Console

        with Console().progress() as show:
            return exploit(self.solution, seed, progress=show)

    def true_errors(self, compute: bool = False) -> dict[str, Score]:
        """Against a built-in game's reference, if one is at hand or `compute` may make it."""
        if compute and self.content["config"]["problem"]["name"] == "custom":
            raise InputError("a reference is for built-in games; compare with a run on a grid")
        if compute and self.reference is None:
            from hji_cli.run.console import Console

            with Console().progress() as show:
                self._scorer.find_reference(compute=True, progress=show)
        return self._scorer.final_scores(self.solution)

    # Plots and files

    def plot(self, folder: File | None = None, against: Result | None = None) -> dict[str, Figure]:
        """The run's plots by name: pyplot's figures, or with a folder PNG files in it."""
        from hji_cli.report.plots import plot_run

        metrics, reference = self.content["metrics"], self.reference
        other = self._comparable(against) if against else None
        return plot_run(folder, self.solution, metrics, reference, other, self._certified_margin)

    def plot_slice(
        self,
        slice: Sequence[int | str],
        at: Places = None,
        times: Sequence[float] | None = None,
        folder: File | None = None,
    ) -> Figure:
        """The value over two states, by name or index; with a folder, as slice_U_V.png in it."""
        from hji_cli.report.plots import plot_slice, usual_origin

        states = state_pair(self.equation, slice)
        origin = usual_origin(self.equation)
        origin = held_state(self.equation, origin, states, at, self.extrapolate)
        times = checked_times(self.equation, times) or early_times(self.equation)
        if len(times) > MOST_PANELS:
            raise InputError(f"times: a slice shows at most {MOST_PANELS}, not {len(times)}")
        return plot_slice(folder, self.solution, states, origin, times, self._certified_margin)

    def save(self, path: File) -> None:
        """Write the checkpoint that `load` and hji-eval read."""
        write_checkpoint(guard(path, Kind.CHECKPOINT), self.content)

    @plain_errors()
    def export(
        self,
        path: File,
        *,
        slice: Sequence[int | str] | None = None,
        at: Places = None,
        times: Sequence[float] | None = None,
        nodes: int | None = None,
    ) -> None:
        """Write a controller as .pt2 or .onnx, or as .npz the grid that the keywords describe."""
        from hji_cli.storage import export

        equation, file = self.equation, export.export_file(path, self._inputs)
        if Path(path).suffix != ".npz":
            if any(given is not None for given in (slice, at, times, nodes)):
                raise InputError("slice, at, times and nodes go with a value grid, FILE.npz")
            return export.write_controller(file, self.solution, Path(path).suffix == ".onnx")
        states = list(range(equation.d)) if slice is None else state_pair(equation, slice)
        origin = held_state(equation, equation.domain.centre.tolist(), states, at, self.extrapolate)
        times = checked_times(equation, times) or sorted(
            {last_time(equation) * i / 10 for i in range(11)}
        )
        nodes = None if nodes is None else count("nodes", nodes, 2)
        export.write_value_grid(file, self.solution, states, origin, times, nodes)

    @cached_property
    def _scorer(self) -> Scorer:
        from hji_cli.run.scoring import Scorer

        return Scorer(self.content["config"], self.equation)

    @cached_property
    def _recipe(self) -> Recipe:
        return Settings(recipe=self.content.get("config", {}).get("recipe", {})).recipe

    @property
    def _certified_margin(self) -> float | None:
        return (self.summary.get("safety") or {}).get("margin")

    @cached_property
    @torch.inference_mode(False)
    def _filter(self) -> SafetyFilter:
        from hji_cli.analysis.filter import SafetyFilter

        if not (self.equation.is_tube and self.equation.m):
            raise InputError("filter is for a game with a control, and a target or an obstacle")
        return SafetyFilter(self.solution, self._recipe.filter)

    def _update(self, findings: dict[str, Any]) -> None:
        self.summary.update(findings)
        vars(self).pop("filter_margin", None)
