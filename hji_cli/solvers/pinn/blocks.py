"""Which states each block of a network sees, and which blocks share their weights."""

import logging
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

import torch

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.problem.structure import Structure, find_structure
from hji_cli.solvers.settings import NetworkSettings, Settings

log = logging.getLogger(__name__)
PROBES = 256
FEW_STATES = 8  # up to here a plain network does as well as a mixed one


def with_kind(equation: Equation, settings: Settings, earlier: NetworkSettings | None) -> Settings:
    """The settings with `network=auto` decided: as for the `earlier` weights, if there are any."""
    if settings.network.kind != "auto":
        return settings
    if earlier:
        kind = earlier.kind
    elif settings.network.scaled and _is_a_sum(equation):
        kind = "factored"
        log.info("The value is a sum over %s, and so is the network.", _structure(equation))
    elif settings.network.scaled and _is_nearly_a_sum(equation):
        kind = "mixed"
        parts = "the game's own blocks" if equation.game.blocks else _structure(equation)
        log.info("The network is a dense part and a sum over %s.", parts)
    else:
        kind = "mlp"
    return replace(settings, network=replace(settings.network, kind=kind))


def choose_blocks(
    equation: Equation, settings: NetworkSettings
) -> tuple[list[list[int]], list[int]]:
    """The states of each block, and the index of the weights that it uses."""
    if not settings.has_blocks:
        return [list(range(equation.d))], [0]
    if declared := equation.game.blocks:
        seen: dict[Hashable, int] = {}
        labels = [object() if block.kind is None else block.kind for block in declared]
        return [list(b.states) for b in declared], [seen.setdefault(k, len(seen)) for k in labels]
    found = _structure(equation)
    if not found.blocks:
        raise InputError(
            f"`network={settings.kind}` finds no loosely coupled parts: declare `blocks`"
        )
    return found.blocks, found.kinds


def with_dense_part(
    equation: Equation, settings: NetworkSettings, blocks: list[list[int]]
) -> list[list[int]]:
    """In a mixed network, further blocks of the same size hold each state once."""
    if settings.kind != "mixed":
        return blocks
    size, states = max(map(len, blocks)), list(range(equation.d))
    return blocks + [states[first : first + size] for first in range(0, equation.d, size)]


@lru_cache(maxsize=1)
def _structure(equation: Equation) -> Structure:
    return find_structure(equation)


def _is_nearly_a_sum(equation: Equation) -> bool:
    """Whether blocks will help. A tube's value is more like their least than their sum."""
    if equation.d <= FEW_STATES or equation.is_tube:
        return False
    found = _structure(equation)
    ignores_pairs = found.shape == "swarm" and len(set(map(len, found.blocks))) == 1
    return bool(equation.game.blocks or (found.blocks and not ignores_pairs))


def _is_a_sum(equation: Equation) -> bool:
    """Whether v is exactly a sum of one term for each block, so that factoring loses nothing.

    That holds if the parts are tied only through hubs that neither they nor the players move.
    A least value over time, or a stop, would tie them all.
    """
    if equation.d <= 4 or equation.is_tube or equation.kinds or equation.has_features:
        return False
    if equation.has_projection or any(each.kind != "kink" for each in equation.irregularities):
        return False
    found = _structure(equation)
    declared = [set(block.states) for block in equation.game.blocks] or [set(range(equation.d))]
    if found.shape != "parts" or not all(any(map(set(b).issubset, declared)) for b in found.blocks):
        return False
    generator = torch.Generator(equation.device).manual_seed(0)
    t = torch.linspace(0, equation.T, PROBES).to(equation.domain.lower)
    x, other = (equation.sample(PROBES, generator) for _ in range(2))
    other[:, found.hubs] = x[:, found.hubs]
    first, second = (
        equation.drift(t, y, *equation.random_actions(PROBES, generator)) for y in (x, other)
    )
    constant_noise = equation.sigma(t, x).ndim < 3
    return constant_noise and torch.allclose(first[:, found.hubs], second[:, found.hubs])
