"""From a game's name and parameters, which are plain data, to the game."""

import inspect
from dataclasses import dataclass, field
from typing import Any

from hji_cli.errors import InputError
from hji_cli.games.air3d import Air3D
from hji_cli.games.cole_hopf import ColeHopf
from hji_cli.games.escape import Escape
from hji_cli.games.lq import LQ
from hji_cli.games.merton import Merton
from hji_cli.games.obstacle2d import Obstacle2D
from hji_cli.games.pubsub import PubSub
from hji_cli.games.source import load_class
from hji_cli.problem.game import NEEDS_INIT, Game, check_declaration
from hji_cli.problem.parameters import integer, number, suggestion
from hji_cli.problem.user_errors import UserErrors

BUILT_IN: dict[str, type[Game]] = {
    "obstacle2d": Obstacle2D,
    "pubsub": PubSub,
    "lq": LQ,
    "cole_hopf": ColeHopf,
    "air3d": Air3D,
    "merton": Merton,
    "escape": Escape,
}


@dataclass(frozen=True)
class GameSpec:
    name: str
    parameters: dict[str, Any] = field(default_factory=dict)
    file: str | None = None  # "path.py[:Class]", for the name "custom"


def build_game(spec: GameSpec) -> Game:
    """The game, or an InputError that names the parameter or the line at fault."""
    kind = _game_class(spec)
    arguments = _arguments(kind, spec.parameters)
    with UserErrors():
        game = kind(**arguments)
    check_declaration(game)
    return game


def all_parameters(spec: GameSpec) -> dict[str, Any]:
    """The spec's parameters, with the constructor's defaults for those left out."""
    kind = _game_class(spec)
    defaults = {name: slot.default for name, slot in _slots(kind).items()}
    return defaults | _arguments(kind, spec.parameters)


def _game_class(spec: GameSpec) -> type[Game]:
    if spec.name == "custom":
        if not spec.file:
            raise InputError("problem=custom needs problem.file=FILE.py, the file with your game")
        return load_class(spec.file)
    if spec.name not in BUILT_IN:
        known = [*BUILT_IN, "custom"]
        raise InputError(f"there is no problem {spec.name}; {suggestion(spec.name, known)}")
    return BUILT_IN[spec.name]


def _slots(kind: type[Game]) -> dict[str, inspect.Parameter]:
    """The constructor's keywords, and its parents' for as long as it passes on **keywords."""
    slots: dict[str, inspect.Parameter] = {}
    for parent in kind.__mro__[: kind.__mro__.index(Game)]:
        if "__init__" in vars(parent):
            own = list(inspect.signature(vars(parent)["__init__"]).parameters.values())[1:]
            named = [s for s in own if s.kind in (s.POSITIONAL_OR_KEYWORD, s.KEYWORD_ONLY)]
            inherited = [s.replace(default=None) if s.default is s.empty else s for s in named]
            first = parent.__init__ is kind.__init__  # type: ignore[misc]
            slots = {s.name: s for s in (named if first else inherited)} | slots
            if not any(s.kind is s.VAR_KEYWORD for s in own):
                break
    return slots


def _arguments(kind: type[Game], parameters: dict[str, Any]) -> dict[str, Any]:
    if kind.__init__ is Game.__init__:
        raise InputError(NEEDS_INIT.format(kind.__name__))
    slots, arguments = _slots(kind), dict(parameters)
    takes_any = inspect.getfullargspec(kind.__init__).varkw and kind.__base__ is Game
    for name in parameters:
        if name not in slots and not takes_any:
            nearest = suggestion(name, slots).replace("mean ", "mean problem.")
            raise InputError(f"problem.{name} is not a parameter of {kind.__name__}; {nearest}")
    for name, slot in slots.items():
        key = f"problem.{name}"
        if name not in parameters:
            if slot.default is slot.empty:
                raise InputError(f"{kind.__name__} needs a value for {name}: add +{key}=VALUE")
        elif slot.annotation in (int, "int"):
            arguments[name] = integer(key, parameters[name])
        elif slot.annotation in (float, "float") or (
            type(slot.default) in (int, float) and isinstance(parameters[name], str)
        ):
            arguments[name] = number(key, parameters[name])
    return arguments
