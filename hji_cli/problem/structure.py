"""The parts that a large game is made of, and which of them are alike.

All of it is found at sample points, so it is a guess: a solver must stay right if it is wrong.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.sensitivity import Sensitivity
from hji_cli.recipe.minimax import MinimaxRecipe

Blocks = list[list[int]]
_MOST_STATES = 512  # beyond these, couplings are not looked for: that takes d² numbers
_SHAPES = {"parts": "separate parts", "swarm": "a swarm", "neighbours": "windows of neighbours"}


@dataclass(frozen=True)
class Structure:
    """v is nearly a sum of a term for each block. With no blocks, none was found."""

    shape: str  # one of `_SHAPES`, or "none". A swarm's blocks are its agents, then their pairs
    blocks: Blocks
    kinds: list[int]  # blocks of one kind share their term, with their states in matching order
    hubs: list[int]  # states that most others are coupled to; they come first in every block

    def __str__(self) -> str:
        if not self.blocks:
            return "no structure"
        kinds, size = len(set(self.kinds)), max(map(len, self.blocks))
        blocks = f"{_counted(len(self.blocks), 'block')} of up to {_counted(size, 'state')}"
        alike = "all alike" if kinds == 1 else f"of {kinds} kinds"
        hubs = f", sharing {_counted(len(self.hubs), 'hub')}" if self.hubs else ""
        return f"{blocks} ({_SHAPES[self.shape]}), {alike}{hubs}"


@torch.inference_mode(False)
@torch.no_grad()
def find_structure(equation: Equation) -> Structure:
    """The first shape that fits, from the model alone, whatever `blocks` it declares."""
    recipe, d = equation.recipe, equation.d
    if d > _MOST_STATES:
        return Structure("none", [], [], [])
    if (equation.device.type, equation.dtype) != ("cpu", torch.float64):
        equation = Equation(equation.exact.game, "cpu", torch.float64, recipe)
    sensitivity = Sensitivity(equation)
    coupled, coupled_in_f = sensitivity.couplings()
    degree = coupled.fill_diagonal_(True).sum(1) - 1
    is_hub = (degree > (d - 1) / 2) & (degree >= 2 * degree.median()) & (degree > 1)
    is_hub &= is_hub.sum() <= recipe.most_hubs
    hubs, rest = (mask.nonzero()[:, 0].tolist() for mask in (is_hub, ~is_hub))
    coupled, coupled_in_f = (g & ~is_hub & ~is_hub[:, None] for g in (coupled, coupled_in_f))

    parts = _components(coupled, rest)
    if len(parts) > 1 and max(map(len, parts)) <= recipe.largest_block:
        return Structure("parts", *_matched(sensitivity, parts, parts, hubs), hubs)
    vehicles = _components(coupled_in_f, rest)
    for agents in (vehicles, *_layouts(rest, recipe)):
        if len(agents) > 2 and _are_interchangeable(sensitivity, agents):
            blocks = _swarm(agents, hubs, recipe)
            return Structure("swarm", blocks, _numbered([len(b) for b in blocks]), hubs)
    if windows := _windows(coupled, rest, recipe):
        agents = _best_layout(sensitivity, rest)
        return Structure("neighbours", *_matched(sensitivity, windows, agents, hubs), hubs)
    if 2 < len(vehicles) <= 8 and 1 < max(map(len, vehicles)) <= recipe.largest_agent:
        blocks = _swarm(vehicles, hubs, recipe)  # no two are alike
        return Structure("swarm", blocks, list(range(len(blocks))), hubs)
    return Structure("none", [], [], [])


def _components(graph: Tensor, states: list[int]) -> Blocks:
    """The connected components among these states, by label propagation."""
    label = torch.arange(len(graph))
    while not torch.equal(label, least := label.where(graph, len(graph)).amin(1).minimum(label)):
        label = least[least]
    components: dict[int, list[int]] = {}
    for state in states:
        components.setdefault(int(label[state]), []).append(state)
    return list(components.values())


def _layouts(states: list[int], recipe: MinimaxRecipe) -> Iterator[Blocks]:
    """The usual ways to list agents' states: agent by agent, or all positions and so on."""
    for size in range(1, recipe.largest_agent + 1):
        if len(states) % size == 0 and (count := len(states) // size) > 1:
            yield [states[i * size : (i + 1) * size] for i in range(count)]
            if size > 1:
                yield [states[i::count] for i in range(count)]


def _best_layout(sensitivity: Sensitivity, states: list[int]) -> Blocks:
    """The one in which most states are like their next agent's."""
    best, most = [states], 0
    for agents in _layouts(states, sensitivity.equation.recipe):
        count = int(sensitivity.is_equivariant(_shift(agents, sensitivity.d))[states].sum())
        if count > most:
            best, most = agents, count
        if most == len(states):
            break
    return best


def _shift(agents: Blocks, d: int) -> Tensor:
    """The permutation that takes each agent to the next, and the last to the first."""
    image, order = torch.arange(d), torch.tensor(agents)
    image[order] = order.roll(-1, 0)
    return image


def _are_interchangeable(sensitivity: Sensitivity, agents: Blocks) -> bool:
    """A shift and one swap generate every permutation."""
    if len(set(map(len, agents))) > 1 or len(agents[0]) > sensitivity.equation.recipe.largest_agent:
        return False
    generators = _shift(agents, sensitivity.d), _shift(agents[:2], sensitivity.d)
    return all(sensitivity.is_equivariant(image).all() for image in generators)


def _swarm(agents: Blocks, hubs: list[int], recipe: MinimaxRecipe) -> Blocks:
    few = math.comb(len(agents), 2) <= recipe.most_pairs
    pairs = [one + other for one, other in combinations(agents, 2)] if few else []
    return [hubs + states for states in agents + pairs]


def _windows(graph: Tensor, states: list[int], recipe: MinimaxRecipe) -> Blocks:
    """Each state's neighbours within a few edges, less the windows that others contain."""
    near, step = graph[states], graph.double()
    if near.sum(1).max() > min(recipe.largest_block, 0.7 * len(states)):
        return []
    while near.sum(1).max() < recipe.neighbourhood:
        wider = near.double() @ step > 0
        if wider.equal(near) or wider.sum(1).max() > min(recipe.largest_block, len(states) / 2):
            break
        near = wider
    sizes = near.sum(1)
    within = near.double() @ near.double().T == sizes[:, None]
    is_spare = (within & ((sizes[:, None] < sizes) | within.tril(-1))).any(1)
    return [row.nonzero()[:, 0].tolist() for row in near[~is_spare]]


def _matched(
    sensitivity: Sensitivity, groups: Blocks, agents: Blocks, hubs: list[int]
) -> tuple[Blocks, list[int]]:
    """A block for each group of states, and its kind.

    Blocks are of one kind if shifting the agents takes one to the next.
    """
    blocks = [hubs + group for group in groups]
    kinds, index = list(range(len(blocks))), {frozenset(b): i for i, b in enumerate(blocks)}
    for size in set(map(len, agents)):
        peers = [agent for agent in agents if len(agent) == size]
        if groups is agents:  # their order means nothing, so put alike ones side by side
            keys = sensitivity.sort_keys(torch.tensor(peers))
            peers = [agent for _, agent in sorted(zip(keys, peers, strict=True))]
        shift = _shift(peers, sensitivity.d)
        is_alike, image = sensitivity.is_equivariant(shift).tolist(), shift.tolist()
        successors = {}
        for i, group in enumerate(groups):
            j = index.get(frozenset(image[state] for state in hubs + group), i)
            if j != i and all(is_alike[state] for state in group):
                successors[i] = j
        # Along each chain from its first block, and then round each ring.
        seen = set()
        for i in sorted(successors, key=set(successors.values()).__contains__):
            while i not in seen and i in successors and (j := successors[i]) not in seen:
                seen.add(i)
                moved = [image[state] for state in blocks[i]]
                if torch.allclose(sensitivity.covariance(blocks[i]), sensitivity.covariance(moved)):
                    blocks[j], kinds[j] = moved, kinds[i]
                i = j
    return blocks, _numbered(kinds)


def _numbered(labels: list[int]) -> list[int]:
    numbers: dict[int, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
