"""Check that a game has the methods it needs, and that nothing it defines would be ignored."""

import difflib
import dis
import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from types import CodeType
from typing import Any

from hji_cli.errors import InputError
from hji_cli.problem.game import ARGUMENTS, Game, arguments_of, defines
from hji_cli.problem.sets import ActionSet

# What other libraries and textbooks call the same things.
_SYNONYMS = {
    "drift": ("dynamics", "f"),
    "diffusion": ("sigma", "noise", "volatility"),
    "running_cost": ("cost", "stage_cost", "lagrangian", "c"),
    "terminal_cost": ("terminal", "final_cost", "g"),
    "target": ("goal", "reach"),
    "obstacle": ("avoid", "constraint"),
    "exit_set": (
        "exit",
        "exits",
        "exit_region",
        "stop",
        "stop_set",
        "stopping_set",
        "absorbing",
        "boundary",
    ),
    "exit_cost": ("boundary_cost", "boundary_value", "stop_cost", "stopping_cost", "exit_value"),
    "features": ("embed", "embedding"),
    "project": ("projection", "normalize", "normalise"),
}
_OPTIONAL = ("exit_set", "exit_cost", "features", "project")
_OTHER_COUNTS = {"diffusion": (4,), "exit_set": (1,), "exit_cost": (1,)}  # of likely arguments
_INPUTS = {"t", "time", "x", "a", "u", "action", "control", "b", "d", "w", "disturbance", "p", "v"}


def check_names(game: Game) -> None:
    code = _Code(game)
    _refuse_misspelt(game, code)
    _refuse_idle_attributes(game, code)
    for method in ARGUMENTS:
        if defines(game, method):
            _check_arguments(game, method)
        elif not callable(getattr(game, method)) and not _may_be_attribute(game, method, code):
            raise InputError(
                f"{method} must be a method, {_heading(method)}: rename the attribute self.{method}"
            )
    if not defines(game, "drift"):
        raise InputError(f"the game has no drift: add {_heading('drift')}")
    _check_objective(game)


def _check_objective(game: Game) -> None:
    def among(*methods: str) -> list[str]:
        return [method for method in methods if defines(game, method)]

    tube = among("target", "obstacle")
    costs = among("terminal_cost", "running_cost", "exit_set", "exit_cost")
    if tube and costs:
        raise InputError(
            f"{tube[0]} makes the game a tube, which has no costs and no exit: remove {costs[0]}, "
            f"or rename {tube[0]} if it is only a helper"
        )
    if "exit_cost" in costs and "exit_set" not in costs:
        raise InputError(f"exit_cost is never paid without an exit: add {_heading('exit_set')}")
    if game.horizon == float("inf"):
        if "terminal_cost" in costs:
            raise InputError("terminal_cost is never paid with horizon=math.inf: remove it")
    elif not tube and not among("terminal_cost", "exit_set"):
        raise InputError(
            f"the game has no terminal_cost: add {_heading('terminal_cost')}, which may return "
            "0 * x[:, 0], or make it a tube with target or obstacle"
        )
    if not tube and not among("terminal_cost", "running_cost", "exit_cost"):
        raise InputError(f"the game has no cost: add {_heading('running_cost')}, or an exit_cost")


def _check_arguments(game: Game, method: str) -> None:
    wanted, function = arguments_of(game, method), getattr(game, method)
    if not _takes(function, len(wanted)):
        raise InputError(f"{method} has the wrong arguments: write {_heading(method)}")
    slots = list(inspect.signature(function).parameters.values())
    names = [slot.name for slot in slots[: len(wanted)]]
    if sorted(names) == sorted(wanted) and names != list(wanted):
        raise InputError(f"{method} has its arguments in another order: write {_heading(method)}")
    for slot in slots[len(wanted) :]:
        is_action = method == "diffusion" and slot.name in "ab" and slot.default == 0
        if slot.name in _INPUTS and (slot.default is None or is_action):
            raise InputError(
                f"{method} is never given its argument {slot.name}: write {_heading(method)}"
            )


def _refuse_misspelt(game: Game, code: "_Code") -> None:
    """A method that nothing calls, and that resembles a missing one, would be silently ignored."""
    missing = [method for method in ARGUMENTS if not defines(game, method)]
    for name in sorted(code.methods.keys() - code.read - set(dir(Game))):
        if isinstance(inspect.getattr_static(game, name), property | cached_property):
            continue
        for method in missing:
            # Honest names, such as `predict` and `exact_cost`, come close to the short ones.
            cutoff = 0.85 if method in _OPTIONAL else 0.7
            is_close = difflib.get_close_matches(name.lower(), [method], cutoff=cutoff)
            counts = len(ARGUMENTS[method]), *_OTHER_COUNTS.get(method, ())
            if (is_close or name in _SYNONYMS.get(method, ())) and any(
                _takes(getattr(game, name), count) for count in counts
            ):
                raise InputError(f"the method {name} is never called; did you mean {method}?")


def _refuse_idle_attributes(game: Game, code: "_Code") -> None:
    """A discount or a noise that is only written down, and that the model never reads."""
    for name in dir(game):
        is_discount = name.lower().startswith("discount") or difflib.get_close_matches(
            name.lower(), ["discount"], cutoff=0.8
        )
        is_noise = name in _SYNONYMS["diffusion"] and not defines(game, "diffusion")
        if name.startswith("_") or not (is_discount or is_noise):
            continue
        value = getattr(game, name)
        is_number = isinstance(value, int | float)
        if value is None or (is_number and value == (game._discount if is_discount else 0)):
            continue
        overwritten = name == "discount" and game._discount
        if is_discount and (overwritten or not (game._discount or name in code.read_by_model)):
            raise InputError(
                f"self.{name} has no effect: pass the rate as super().__init__(discount=...)"
            )
        if is_noise and name not in code.read:
            raise InputError(f"self.{name} has no effect: return it from {_heading('diffusion')}")


def _may_be_attribute(game: Game, method: str, code: "_Code") -> bool:
    """A point may be named `target`, say, if the game uses it and it hides none of its methods."""
    inherited, value = getattr(type(game), method), getattr(game, method)
    if callable(inherited) and inherited is not getattr(Game, method):
        return False
    if method in ("target", "obstacle"):
        return method in code.read or not isinstance(value, ActionSet)
    return method in _OPTIONAL and method in code.read


class _Code:
    """The functions of a game's own classes, and the names that they read."""

    def __init__(self, game: Game):
        self.methods: dict[str, list[Any]] = {}
        classes = type(game).__mro__[: type(game).__mro__.index(Game)]
        for space in [*map(vars, classes), vars(game)]:
            for name, item in space.items():
                item = getattr(item, "fget", None) or getattr(item, "func", item)  # properties
                if inspect.isfunction(function := inspect.unwrap(item)):
                    self.methods.setdefault(name, []).append(function)

    @cached_property
    def read(self) -> set[str]:
        return self._read_from(self.methods)

    @cached_property
    def read_by_model(self) -> set[str]:
        return self._read_from(["__init__", *ARGUMENTS])

    def _read_from(self, roots: Iterable[str]) -> set[str]:
        """By these methods, and by the methods and the functions of their module that they name."""
        functions = [function for root in roots for function in self.methods.get(root, [])]
        read: set[str] = set()
        for function in functions:
            for name in set(_loaded(function.__code__)) - read:
                read.add(name)
                functions += self.methods.get(name, [])
                if inspect.isfunction(helper := function.__globals__.get(name)):
                    functions.append(helper)
        return read


def _loaded(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _loaded(step.argval)
        elif step.opname.startswith(("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_SUPER")):
            yield step.argval


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _heading(method: str) -> str:
    heading = f"`def {method}(self, {', '.join(ARGUMENTS[method])})`"
    return heading + " or `def diffusion(self, t, x, a, b)`" * (method == "diffusion")
