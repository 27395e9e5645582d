"""Check that a game has the methods it needs, and that nothing it defines would be ignored."""

import inspect
import math
from difflib import get_close_matches
from functools import cached_property

from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.game import ARGUMENTS, Game, arguments_of, defines
from hji_cli.problem.helpers import OPTIONAL, names_read, own_functions, takes
from hji_cli.problem.sets import ActionSet

# What other libraries and textbooks call the same things.
_SYNONYMS = {
    "drift": ("dynamics", "f"),
    "diffusion": ("sigma", "noise", "volatility"),
    "running_cost": ("cost", "stage_cost", "lagrangian", "c"),
    "terminal_cost": ("terminal", "final_cost", "g"),
    "target": ("goal", "reach"),
    "obstacle": ("avoid", "constraint"),
    "exit_set": ("exit", "exits", "exit_region", "stop", "stop_set", "stopping_set", "boundary"),
    "exit_cost": ("boundary_cost", "boundary_value", "stop_cost", "stopping_cost", "exit_value"),
}
_OTHER_COUNTS = {"diffusion": (4,), "exit_set": (1,), "exit_cost": (1,)}  # of likely arguments
_INPUTS = {"t", "time", "x", "a", "u", "action", "control", "b", "d", "w", "disturbance", "p", "v"}


def check_names(game: Game, stated: list[str]) -> list[str]:
    """The methods to check further: the `stated` ones, and any other that is nobody's helper."""
    read = names_read(game, own_functions(game))
    _refuse_misspelt(game, read)
    _refuse_unread_attributes(game, read)
    methods = [m for m in ARGUMENTS if m in stated or (defines(game, m) and m not in read)]
    for method in ARGUMENTS:
        if method in methods:
            _check_arguments(game, method, method in read)
        elif not callable(getattr(game, method)) and not _may_be_attribute(game, method, read):
            raise InputError(
                f"{method} must be a method, {_heading(method)}: rename the attribute self.{method}"
            )
    if "drift" not in methods:
        raise InputError(f"the game has no drift: add {_heading('drift')}")
    _check_objective(game, methods)
    return methods


def _check_objective(game: Game, methods: list[str]) -> None:
    def among(*names: str) -> list[str]:
        return [name for name in names if name in methods]

    tube = among("target", "obstacle")
    costs = among("terminal_cost", "running_cost", "exit_set", "exit_cost")
    if tube and costs:
        raise InputError(
            f"{tube[0]} makes the game a tube, which has no costs and no exit: remove {costs[0]}, "
            f"or rename {tube[0]} if it is only a helper"
        )
    if "exit_set" in costs:
        if not callable(game.exit_cost) or not takes(game.exit_cost, 2):
            raise InputError(f"exit_cost must be a method, {_heading('exit_cost')}")
    elif "exit_cost" in costs:
        raise InputError(f"exit_cost is never paid without an exit: add {_heading('exit_set')}")
    elif not tube and defines(game, "exit_set") and takes(game.exit_set, 2):
        raise InputError(
            "exit_set is called by the game's own methods, so it may be only a helper: if so "
            f"rename it, and if play stops there add {_heading('exit_cost')}"
        )
    if game.horizon == math.inf:
        if "terminal_cost" in costs:
            raise InputError("terminal_cost is never paid with horizon=math.inf: remove it")
    elif not tube and not among("terminal_cost", "exit_set"):
        raise InputError(
            f"the game has no terminal_cost: add {_heading('terminal_cost')}, which may return "
            "0 * x[:, 0], or make it a tube with target or obstacle"
        )
    if not tube and not among("terminal_cost", "running_cost", "exit_cost"):
        raise InputError(f"the game has no cost: add {_heading('running_cost')}, or an exit_cost")


def _check_arguments(game: Game, method: str, is_called_by_game: bool) -> None:
    wanted, function = arguments_of(game, method), getattr(game, method)
    if not takes(function, len(wanted)):
        raise InputError(f"{method} has the wrong arguments: write {_heading(method)}")
    slots = list(inspect.signature(function).parameters.values())
    names = [slot.name for slot in slots[: len(wanted)]]
    if sorted(names) == sorted(wanted) and names != list(wanted):
        raise InputError(f"{method} has its arguments in another order: write {_heading(method)}")
    if is_called_by_game and method != "diffusion":  # its caller may give the further arguments
        return
    for slot in slots[len(wanted) :]:
        is_action = method == "diffusion" and slot.name in "ab" and slot.default == 0
        if slot.name in _INPUTS and (slot.default is None or is_action):
            raise InputError(
                f"{method} is never given its argument {slot.name}: write {_heading(method)}"
            )


def _refuse_misspelt(game: Game, read: set[str]) -> None:
    """A method that nothing calls, and that resembles a missing one, would be silently ignored."""
    missing = [method for method in ARGUMENTS if not defines(game, method)]
    for name in sorted(own_functions(game).keys() - read - set(dir(Game))):
        if isinstance(inspect.getattr_static(game, name), property | cached_property):
            continue
        for method in missing:
            # Unrelated names, such as `predict` and `exact_cost`, come close to the optional ones.
            cutoff = 0.85 if method in OPTIONAL else 0.7
            is_alike = get_close_matches(name.lower(), [method], cutoff=cutoff)
            counts = len(ARGUMENTS[method]), *_OTHER_COUNTS.get(method, ())
            has_its_arguments = any(takes(getattr(game, name), count) for count in counts)
            if has_its_arguments and (is_alike or name in _SYNONYMS.get(method, ())):
                raise InputError(f"the method {name} is never called; did you mean {method}?")


def _refuse_unread_attributes(game: Game, read: set[str]) -> None:
    """A discount or a noise that is only written down, and that the model never reads."""
    declared, read_by_model = game._declared_discount, names_read(game, ["__init__", *ARGUMENTS])

    def differs(name: str, harmless: float) -> bool:
        value = getattr(game, name)
        if callable(value) and name != "discount":
            return False
        return value is not None and not (isinstance(value, int | float) and value == harmless)

    for name in (name for name in dir(game) if not name.startswith("_")):
        lower = name.lower()
        is_discount = lower.startswith("discount") or get_close_matches(lower, ["discount"], 1, 0.8)
        is_ignored = name == "discount" if declared else name not in read_by_model
        if is_discount and is_ignored and differs(name, declared):
            raise InputError(
                f"self.{name} has no effect: pass the rate as super().__init__(discount=...)"
            )
        is_noise = name in _SYNONYMS["diffusion"] and not defines(game, "diffusion")
        if is_noise and name not in read and differs(name, 0):
            raise InputError(f"self.{name} has no effect: return it from {_heading('diffusion')}")


def _may_be_attribute(game: Game, method: str, read: set[str]) -> bool:
    """A point may be named `target`, say, if the game uses it and it hides none of its methods."""
    inherited, value = getattr(type(game), method), getattr(game, method)
    if callable(inherited) and inherited is not getattr(Game, method):
        return False
    if method in ("target", "obstacle"):
        return method in read or not isinstance(value, ActionSet)
    if method in ("features", "project"):
        return method in read or not isinstance(value, ActionSet | Tensor)
    return method in OPTIONAL and method in read


def _heading(method: str) -> str:
    heading = f"`def {method}(self, {', '.join(ARGUMENTS[method])})`"
    return heading + " or `def diffusion(self, t, x, a, b)`" * (method == "diffusion")
