"""Everything that can be chosen about a run, as it is recorded. Needs no torch."""

import json
from dataclasses import asdict, field, fields, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from hji_cli import conf
from hji_cli.errors import InputError
from hji_cli.schema import bounded, nearest, validated
from hji_cli.solvers.budget import FIRST_ROUND, MAX_ROUNDS
from hji_cli.solvers.settings import Settings

CONF = Path(conf.__file__).parent


@validated
class TrainKeys:
    max_seconds: float | None = bounded(None, 0.1, 100_000_000)
    target_error: float | None = bounded(None, 1e-12, 1)
    max_rounds: int = bounded(MAX_ROUNDS, 1, 20)
    warm_start: Path | None = None
    extend: float | None = bounded(None, 0.001, 1000)
    threads: int | None = bounded(None, 1, 256)


@validated
class EvalKeys:
    points: Path | None = None
    reference: bool = False
    estimate: bool = True
    plots: bool = True


@validated
class RunConfig(Settings):
    problem: dict[str, Any] = field(default_factory=dict)
    device: str = "auto"
    train: TrainKeys = field(default_factory=TrainKeys)
    eval: EvalKeys = field(default_factory=EvalKeys)
    check: bool = False
    resume: Path | None = None
    game: Path | None = None
    model: dict[str, Any] | None = None  # recorded, never typed: it identifies a user's game

    def settings(self) -> Settings:
        """The solver's part. Towards a target, that is the first and shortest round's."""
        chosen = {key.name: getattr(self, key.name) for key in fields(Settings)}
        if target := self.train.target_error:
            chosen["grid"] = replace(self.grid, tolerance=target)
            for name in ("schedule", "grid"):
                effort = max(chosen[name].effort * FIRST_ROUND, 1e-4)
                chosen[name] = replace(chosen[name], effort=effort)
        return Settings(**chosen)

    def plain(self) -> dict[str, Any]:
        """Plain data, with absolute paths."""
        return json.loads(json.dumps(asdict(self), default=lambda path: str(path.absolute())))


def preset(group: str, name: str, given: dict[str, Any]) -> dict[str, Any]:
    """The keys in conf/<group>/<name>.yaml, which may depend on the `given` method and sampler."""
    names = sorted(file.stem for file in (CONF / group).glob("*.yaml"))
    if name not in names:
        choices = names and f"{', '.join(names)}; the nearest is {nearest(name, names)}"
        raise InputError(f"{group}={name!r}: give a dict" + f", or one of {choices}" * bool(names))
    register_resolvers()
    used = ["method", "sampler"] if group == "schedule" else []
    others = RunConfig(problem={"name": "custom"}, **{k: given[k] for k in used if k in given})
    config = OmegaConf.create(
        others.plain() | {group: OmegaConf.load(CONF / group / f"{name}.yaml")}
    )
    return dict(config[group])


def register_resolvers() -> None:
    """The interpolations that the files of conf/ use."""

    def choose(key: str, table: Any) -> Any:
        """${choose:key,{a:1,other:2}} is the table's entry for the key, or else for `other`."""
        return table.get(key, table["other"])

    def pubsub_points(pairs: Any) -> int | float | None:
        """The published 1000·d². A bad N gives null here, and is refused by the game."""
        return 1000 * (2 * pairs + 1) ** 2 if isinstance(pairs, int | float) else None

    for resolver in (choose, pubsub_points):
        OmegaConf.register_resolver(resolver.__name__, resolver, replace=True)
