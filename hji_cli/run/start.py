"""From a request to its game, budget and solver, carrying on from what its directory holds."""

import time
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import torch

from hji_cli.errors import InputError, plain_errors
from hji_cli.games.catalog import build_game
from hji_cli.games.check import check_game
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Game
from hji_cli.result import Result
from hji_cli.run.config import RunConfig
from hji_cli.run.console import Console
from hji_cli.run.driver import Driver
from hji_cli.run.machine import choose_device, torch_set_up
from hji_cli.run.record import Record
from hji_cli.run.request import Request
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.methods import solver_type
from hji_cli.solvers.solution import Solution
from hji_cli.solvers.solver import Solver
from hji_cli.storage import checkpoint
from hji_cli.storage import run_directory as files

Content = dict[str, Any]  # of a checkpoint


def requested_game(request: Request) -> Game:
    """The built-in game, or the one in the user's file, with the request's parameters."""
    config = request.config.plain()
    return build_game(checkpoint.game_spec(config, request.game_file, request.directory))


def check_only(request: Request) -> list[str]:
    """What `check=true` says."""
    game = requested_game(request)
    return [*check_game(game), f"{type(game).__name__} passes every check."]


def stored_run(request: Request, game: Game) -> Content | None:
    """The request's checkpoint, if there is one. It must be of this very model."""
    if not request.directory or not (request.directory / files.CHECKPOINT).is_file():
        return None
    stored = checkpoint.read_checkpoint(request.directory / files.CHECKPOINT)
    if request.resumed and request.game_file is None:  # an instance may be any game
        checkpoint.sign_format_1(stored, game, request.directory)
    checkpoint.refuse_another_model(stored, game, request.directory)
    return stored


@plain_errors()
@torch.inference_mode(False)  # the check and the minimax differentiate through the game
def run(request: Request, game: Game, console: Console, warm: Content | None = None) -> Result:
    """`warm` takes the place of the config's `warm_start`."""
    device = choose_device(request.config.device)
    with torch_set_up(request.config.train.threads, request.cores), ExitStack() as stack:
        notes = check_game(game)
        if request.directory:
            stack.enter_context(files.job_lock(request.directory))
        request = request.checked()  # now that no other run can slip in
        config, stored = request.config, stored_run(request, game)
        equation = Equation(game, device, recipe=config.recipe.minimax)
        record = Record(request, equation, stored)
        if stored and stored["summary"]["status"] == "finished" and not request.further:
            record.restore_summary()
            how = request.how_to_resume("extend=1")
            console.say(
                f"The run in {request.directory} has finished. Train it further with: {how}"
            )
            return record.result()
        stack.enter_context(console.capture_logs())
        budget, solver = _budget(record, stored), _solver(config, equation, stored, warm)
        return Driver(solver, budget, record, console).solve(notes)


def _budget(record: Record, stored: Content | None) -> Budget:
    request, config = record.request, record.request.config
    spent = record.seconds + time.monotonic() - request.started
    budget = Budget(spent=spent, **(stored["budget"] if stored else {}))
    recipe = config.recipe.analysis.sized(config.schedule.effort)
    assessing = recipe.estimate_seconds + recipe.safety_seconds * record.equation.is_tube
    if limits := ({} if stored else asdict(config.train)) | request.further:
        assesses = config.eval.estimate or limits.get("target_error") or budget.target_error
        budget.revise(limits, record.seconds, assessing if assesses else 0.0)
    return budget


def _solver(
    config: RunConfig, equation: Equation, stored: Content | None, warm: Content | None
) -> Solver:
    kind: Any = solver_type(config.method)
    if stored:
        latest = stored["latest_solution"] or stored["solution"]
        return kind.from_state(equation, config.settings(), stored["training"], latest)
    if config.train.warm_start:
        warm = checkpoint.read_checkpoint(checkpoint.find_checkpoint(config.train.warm_start))
    seconds = None if config.train.target_error else config.train.max_seconds
    solver = kind(equation, config.settings(), warm and _adopted(warm, config, equation), seconds)
    if not (config.train.target_error or config.train.max_seconds):
        solver.begin_with_trial()
    return solver


def _adopted(source: Content, config: RunConfig, equation: Equation) -> Solution:
    """Only the weights are taken, so the earlier run's game is not needed."""
    if source["config"]["method"] == "grid":
        raise InputError("`warm_start` is a grid, not a network")
    if source["states"] != equation.d:
        raise InputError(f"`warm_start` has {source['states']} states, and this game {equation.d}")
    ours, theirs = asdict(config.network), source["solution"]["settings"]
    if ours["kind"] == "auto":
        ours["kind"] = theirs["kind"]
    if unlike := [f"`network.{name}={v}`" for name, v in theirs.items() if ours[name] != v]:
        raise InputError(f"`warm_start` has another network; give {' '.join(unlike)}")
    return checkpoint.stored_solution(source, equation)
