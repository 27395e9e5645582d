"""What a game computes at fixed points, kept with a run to tell whether the model has changed.

Unlike the fingerprint of its code, it sees data files, random weights and a notebook's globals.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Game
from hji_cli.problem.model import Model
from hji_cli.problem.sets import ActionSet, Finite, Polytope, Reals

Signature = dict[str, Any]  # names, and lists of numbers or of names: JSON can hold it
_SUMS = 16  # a method's results are kept as this many weighted sums
_MOST_STATES = 64  # for the places of narrow features to be kept too
_TOLERANCE = 1e-4  # constants made in float32 may round otherwise on another machine


def model_signature(equation: Equation) -> Signature:
    """A few kilobytes that identify the model, for `model_differences`."""
    sharp = [each for each in equation.irregularities if each.width < np.inf][:4]
    places = [[each.t, *each.x, each.width] for each in sharp if equation.d <= _MOST_STATES]
    return _signature(Model(equation.exact.game, "cpu", torch.float64), places) | {"places": places}


def model_differences(signature: Signature, game: Game) -> list[str]:
    """The parts, such as "horizon" or "drift", in which the game is not the recorded model."""
    model = Model(game, "cpu", torch.float64)
    declared = _declared(model)
    if changed := [name for name in declared if not _same(signature[name], declared[name])]:
        return changed  # the methods would be tried at other points
    found = _signature(model, signature["places"])["methods"]
    recorded = signature["methods"]
    return [name for name in recorded | found if not _same(recorded.get(name), found.get(name))]


def _signature(model: Model, places: list[list[float]]) -> Signature:
    t, x = _points(model)
    for i, (when, *where, width) in enumerate(places):  # few other points would meet these
        rows = slice(i * 32, (i + 1) * 32)
        near = model.domain.unit(x[rows]) * width * model.domain.half_width
        t[rows] = when + width * (2 * t[rows] - model.T)
        x[rows] = x.new_tensor(where) + near
    t, x = t.clamp(0, model.T), model.project(x)
    a, b = (_actions(s, len(t)) for s in (model.game.control, model.game.disturbance))
    methods = {}
    for method in model.methods + ["features"] * model.has_features:
        with torch.no_grad():
            values = model.outputs(method, t, x, a, b)
            # With the actions held, so that a large cost of acting hides nothing.
            changes = values - model.outputs(method, t.flip(0), x.flip(0), a, b)
        methods[method] = _sketch(torch.cat([values, changes], 1))
    return _declared(model) | {"methods": methods}


def _declared(model: Model) -> Signature:
    game = model.game
    return {
        "domain": _described(game.domain),
        "horizon": [f"{game.horizon:.9g}"],
        "discount": [f"{model.discount:.9g}"],
        "control": _described(game.control),
        "disturbance": _described(game.disturbance),
        "periodic": [str(sorted(game.periodic))],
        "order": [game.order],
        "project": _sketch(model.project(_points(model)[1])) if model.has_projection else [],
    }


def _described(actions: ActionSet) -> list[Any]:
    words: list[Any] = []
    for s in actions.factors:
        listed = (
            s.points if isinstance(s, Finite) else s.vertices if isinstance(s, Polytope) else None
        )
        numbers = torch.stack([s.centre, s.half_width]) if listed is None else listed
        words += [f"{type(s).__name__}{tuple(numbers.shape)}", *_sketch(numbers.T, 2)]
    return words


def _points(model: Model) -> tuple[Tensor, Tensor]:
    """Times and states, in the domain and a quarter of them around it."""
    z = _fixed_uniform(max(32, min(4096, 2**16 // model.d)), 1 + model.d, seed=0)
    z[3::4, 1:] *= 2
    return model.T * (z[:, 0] + 1) / 2, model.domain.embed(z[:, 1:])


def _actions(actions: ActionSet, n: int) -> Tensor:
    """Members of all sizes: in a generous set, large ones would hide the rest of a cost."""
    parts = [torch.zeros(n, 0, dtype=torch.float64)]
    for s in actions.factors:
        z = _fixed_uniform(n, s.unit_dim + 1, seed=1 + len(parts))
        if isinstance(s, Finite):
            parts.append(s.points[((z[:, 0] + 1) / 2 * len(s.points)).long()])
        else:
            size = 1e3 ** (z[:, :1] - 0.5 * (not isinstance(s, Reals)))
            parts.append(s.embed(s.project(z[:, 1:] * size)))
    return torch.cat(parts, 1)


def _sketch(values: Tensor, count: int = _SUMS) -> list[float]:
    """Weighted sums of (n, outputs), in which neither a huge entry nor a constant hides others."""
    values = values.nan_to_num(0, 0, 0)
    middle = values.median(0).values
    away = (values - middle).abs()
    floor = 1e-6 * (middle.abs() + away.amax(0)) + 1e-10 * values.abs().max() + 1e-100
    size = away.median(0).values.maximum(floor)
    if len(values) <= 4 * count:  # too few for a median to mean much
        size = values.abs().max().clamp_min(1e-100).expand_as(size)
    rows = ((values - middle) / size).asinh() @ _fixed_uniform(len(size), 1, seed=10)[:, 0]
    sums = _fixed_uniform(count, len(rows), seed=11) @ rows / values.numel() ** 0.5
    mixture = 2 + _fixed_uniform(1, len(size), seed=12)[0]
    level, scale = (middle / size).asinh() @ mixture, size.log() @ mixture
    return [*sums.tolist(), float(level / len(size) ** 0.5), float(scale / len(size) ** 0.5)]


def _same(first: list[Any] | None, second: list[Any] | None) -> bool:
    if first is None or second is None or len(first) != len(second):
        return False
    return all(
        one == other if str in (type(one), type(other)) else abs(one - other) <= _TOLERANCE
        for one, other in zip(first, second, strict=True)
    )


def _fixed_uniform(rows: int, columns: int, seed: int) -> Tensor:
    """Uniform numbers in [−1, 1), from the one generator whose stream NumPy keeps for good."""
    return torch.from_numpy(np.random.RandomState(seed).uniform(-1, 1, (rows, columns)))
