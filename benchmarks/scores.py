"""Scores of a finished run of a game from a file: against its exact value, its table or play."""

from pathlib import Path

import pandas as pd
import torch

import hji_cli
from hji_cli.analysis.score import score
from hji_cli.games.source import split_file
from hji_cli.paths import even_times, rollout
from hji_cli.solvers.solution import Solution
from hji_cli.storage.checkpoint import open_run

STARTS, STEPS, RISK = 20_000, 200, 1e-3


def scores(run: Path, file: str) -> dict[str, float]:
    """A points file with a `reference` column counts if it lies beside the game, under its name."""
    solution, table = open_run(run, file).solution, split_file(file)[0].with_suffix(".csv")
    equation, generator = solution.equation, torch.Generator().manual_seed(1)
    t = torch.zeros(STARTS)
    x = equation.sample_in_play(t, generator)
    if table.exists():
        rows = pd.read_csv(table)
        t, x = rows.t.to_numpy(), rows.drop(columns=["t", "reference"]).to_numpy()
        value, exact = hji_cli.load(run, file).value(t, x), rows.reference.to_numpy()
        return _against(torch.tensor(value), torch.tensor(exact))
    game = equation.exact.game
    if not hasattr(game, "exact_value"):
        return by_play(solution, x) if equation.is_tube else {}
    found = _against(solution.value(t, x), game.exact_value(t.double(), x.double()))
    if hasattr(game, "exact_control"):
        exact = game.exact_control(t.double(), x.double())
        found["control_error"] = score(
            solution.actions(t, x)[0].flatten(), exact.flatten()
        ).relative
    return found


def _against(value: torch.Tensor, exact: torch.Tensor) -> dict[str, float]:
    error, signs = score(value, exact), ((value < 0) != (exact < 0)).double().mean().item()
    return {"true_error": error.relative, "over_spread": error.over_spread, "signs": signs}


@torch.no_grad()
def by_play(solution: Solution, x: torch.Tensor) -> dict[str, float]:
    """A tube without noise from the starts x, with both policies held over each midpoint step."""
    equation, t = solution.equation, x.new_zeros(len(x))
    steps = rollout(equation, solution.decide, even_times(t, equation.T, STEPS), x, None)
    nodes = [(t, x), *((step.t + step.dt, step.end) for step in steps)]
    payoff = equation.terminal(nodes[-1][1])
    for node in reversed(nodes):
        payoff = equation.bounds(*node).clip(payoff)
    value, wins = solution.value(t, x), equation.objective.wins(payoff)
    surest_first = equation.objective.lead(value).argsort(descending=True)
    counts = torch.arange(1, len(x) + 1)
    kept = counts[(~wins[surest_first]).cumsum(0) <= RISK * counts]
    return {
        "true_error": score(value, payoff).relative,
        "wins": wins.double().mean().item(),
        "false": (~wins[equation.objective.wins(value)]).double().mean().item(),
        "kept": max(kept.tolist(), default=0) / len(x),
    }
