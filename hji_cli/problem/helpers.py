"""Tell a game's own helpers from the optional methods whose names they may share.

`features`, `project`, `exit_set` and `exit_cost` are natural names for a helper. Taking one for
the method of that name would silently change the problem.
"""

import dis
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from hji_cli.problem.game import ARGUMENTS, Game, defines

OPTIONAL = ("exit_set", "exit_cost", "features", "project")
_CORE = [method for method in ARGUMENTS if method not in OPTIONAL]


def stated_methods(game: Game, call: Callable[..., Any]) -> list[str]:
    """Those of `ARGUMENTS` that the game defines in their documented meaning.

    `call(method, *arguments)` runs one of them.
    """
    stated = [method for method in ARGUMENTS if defines(game, method)]
    optional = [method for method in stated if method in OPTIONAL]
    if not optional:
        return stated
    called = names_read(game, _CORE)
    helpers = {method for method in optional if not _fits(game, call, method, method in called)}
    # With nothing else to suggest an exit, the game is whole without one.
    is_whole = "terminal_cost" in stated and "exit_cost" not in stated
    if "exit_set" in called and (is_whole or "target" in stated or "obstacle" in stated):
        helpers.add("exit_set")
    if "exit_set" in helpers or "exit_set" not in stated:
        helpers.add("exit_cost")
    return [method for method in stated if method not in helpers]


@torch.no_grad()
def _fits(game: Game, call: Callable[..., Any], method: str, is_called: bool) -> bool:
    """Whether it takes and returns what the method of its name does."""
    domain, n = game.domain, 64
    generator = torch.Generator(domain.lower.device).manual_seed(0)
    x = domain.embed(2 * domain.sample_unit(n, generator))
    t = torch.zeros_like(x[:, 0])
    try:
        if method.startswith("exit"):
            return takes(getattr(game, method), 2)
        y = call(method, x)
        if method == "features":
            return y.ndim == 2 and len(y) == n
        if y.shape != x.shape or not is_called:
            return y.shape == x.shape
        a, b = (s.sample(n, generator) for s in (game.control, game.disturbance))
        f = call("drift", t, y, a, b) / domain.half_width
        step = 1e-3 * f / f.norm(dim=1, keepdim=True)
        ahead = y + step * domain.half_width
        back = (call("project", ahead) - ahead) / domain.half_width
    except Exception:  # it was written for other arguments
        return False
    # The drift never leaves the states that can occur, as it leaves a road or a target.
    return _size(back, y != x) < 0.1 * _size(step, y != x)


def _size(values: Tensor, where: Tensor) -> float:
    return float(values[where].abs().nansum())


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with this many positional arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def own_functions(game: Game) -> dict[str, list[Any]]:
    """By name, the functions and properties of the game and of its classes other than `Game`."""
    functions: dict[str, list[Any]] = {}
    for owner in [*(kind for kind in type(game).__mro__ if kind is not Game), game]:
        for name, item in vars(owner).items():
            item = getattr(item, "fget", None) or getattr(item, "func", item)
            if inspect.isfunction(function := inspect.unwrap(item)):
                functions.setdefault(name, []).append(function)
    return functions


def names_read(game: Game, methods: Iterable[str]) -> set[str]:
    """The attributes and globals that these methods read, directly or through what they call."""
    own = own_functions(game)
    functions = [function for method in methods for function in own.get(method, [])]
    read: set[str] = set()
    for function in functions:
        for name in set(_loaded(function.__code__)) - read:
            read.add(name)
            functions += own.get(name, [])
            if inspect.isfunction(helper := function.__globals__.get(name)):
                functions.append(helper)
    return read


def _loaded(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _loaded(step.argval)
        elif step.opname.startswith(("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_SUPER")):
            yield step.argval
