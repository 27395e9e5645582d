"""A trusted value of a built-in game, from its name and parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.games.catalog import BUILT_IN, GameSpec, all_parameters, build_game
from hji_cli.problem.game import Game
from hji_cli.references.table import ReferenceTable
from hji_cli.references.terms import Summand, terms_of

EFFORT = 3.0  # for a table made on request: about a minute of one core


@dataclass(frozen=True)
class Reference:
    """Valid in the game's domain, at `times` or, if those are None, at all times."""

    formula: Callable[[Tensor, Tensor], Tensor]  # on the CPU in float64
    times: tuple[float, ...] | None
    accuracy: float  # estimated relative L2 error over the domain at t = 0
    source: str

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        """v at t (n,) and x (n, d): (n,), like x in dtype and device."""
        times, states = (part.detach().to("cpu", torch.float64) for part in (t, x))
        if self.times is not None:
            gaps = (times[:, None] - times.new_tensor(self.times)).abs().amin(1)
            if (gaps > 1e-6 * self.times[-1]).any():
                known = ", ".join(f"{time:g}" for time in self.times)
                raise InputError(f"the reference is known only at t = {known}")
        return self.formula(times, states).to(x)


def reference_for(
    spec: GameSpec, compute: bool = False, progress: Callable[[float], None] | None = None
) -> Reference | None:
    """The reference for exactly these parameters. None for a user's game.

    Tables that neither ship nor are cached give None, unless `compute` asks to make and cache
    them; `progress` is then told the fraction done.
    """
    if spec.name not in BUILT_IN:
        return None
    game = build_game(spec)
    if hasattr(game, "exact_value"):
        return Reference(game.exact_value, None, 0.0, "the exact formula")
    terms = terms_of(game, all_parameters(spec))
    missing = [term.spec for term in terms if term.spec.find() is None]
    if missing and not compute:
        return None

    def report(done: int, fraction: float) -> None:
        if progress:
            progress((done + fraction) / len(missing))

    for done, wanted in enumerate(missing):
        wanted.cached.parent.mkdir(parents=True, exist_ok=True)  # fail before the work, not after
        wanted.compute(EFFORT, partial(report, done)).save(wanted.cached)
    return _sum(game, terms)


def _sum(game: Game, terms: list[Summand]) -> Reference:
    tables = [ReferenceTable.load(term.spec.find() or term.spec.cached) for term in terms]

    def formula(t: Tensor, x: Tensor) -> Tensor:
        total = torch.zeros_like(t)
        for term, table in zip(terms, tables, strict=True):
            for states in torch.tensor(term.states).split(max(1, 2**16 // max(len(x), 1))):
                points = t.repeat_interleave(len(states)), x[:, states].flatten(0, 1)
                total += term.weight * table.field(*points)[0].view(len(x), len(states)).sum(1)
        return total

    x = game.domain.sample(max(4, 2048 // game.domain.dim), torch.Generator().manual_seed(0))
    size = float(formula(torch.zeros_like(x[:, 0]), x).square().mean().sqrt())
    # Like pairs can err alike, so their errors add up in full.
    error = sum(
        abs(term.weight) * len(term.states) * table.error
        for term, table in zip(terms, tables, strict=True)
    )
    source = "a grid solution" if len(terms) == 1 else "grid solutions summed over pairs"
    return Reference(
        formula, tuple(tables[0].field.times.tolist()), error / max(size, 1e-30), source
    )
