"""The parts that a large game is made of, which of them are alike, and its mirrors.

All of it is found at sample points, so it is a guess: a solver must stay right if it is wrong.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.response import Response

Blocks = list[list[int]]
_MOST_STATES = 512  # beyond these, ties are not looked for: that takes d² numbers
_MOST_HUBS = 4
_LARGEST_AGENT = 8
_WINDOW = 6  # states: windows grow up to this
_LARGEST_WINDOW = 13  # if the nearest neighbours are more, the graph is not sparse
_MOST_PAIRS = 500
_SHAPES = {
    "parts": "separate parts",
    "swarm": "a swarm",
    "neighbours": "windows of neighbours",
}


@dataclass(frozen=True)
class Structure:
    """v is nearly a sum of a term for each block. With no blocks, none was found."""

    blocks: Blocks
    kinds: list[int]  # blocks of one kind share their term, with their states in matching order
    hubs: list[int]  # states that most others are tied to; they come first in every block
    mirrors: Blocks  # v is the same with each list's states mirrored about the domain's centre
    shape: str  # one of `_SHAPES`, or "none". A swarm's blocks are its agents, then their pairs

    def __str__(self) -> str:
        found = []
        if self.blocks:
            kinds, size = len(set(self.kinds)), max(map(len, self.blocks))
            blocks = f"{_counted(len(self.blocks), 'block')} of up to {_counted(size, 'state')}"
            alike = "all alike" if kinds == 1 else f"of {kinds} kinds"
            hubs = f", sharing {_counted(len(self.hubs), 'hub')}" if self.hubs else ""
            found.append(f"{blocks} ({_SHAPES[self.shape]}), {alike}{hubs}")
        if self.mirrors:
            found.append(_counted(len(self.mirrors), "mirror"))
        return "; ".join(found) or "no structure"


@torch.inference_mode(False)
@torch.no_grad()
def find_structure(equation: Equation) -> Structure:
    """From the model alone, whatever `blocks` it declares."""
    if (equation.device.type, equation.dtype) != ("cpu", torch.float64):
        equation = Equation(equation.exact.game, "cpu", torch.float64, equation.recipe)
    response, d = Response(equation), equation.d
    if d > _MOST_STATES:
        return Structure([], [], [], _mirrors(response, [list(range(d))], []), "none")
    ties, dynamics = response.ties()
    ties.fill_diagonal_(True)
    degree = ties.sum(1) - 1
    is_hub = (degree > (d - 1) / 2) & (degree >= 2 * degree.median()) & (degree > 1)
    is_hub &= is_hub.sum() <= _MOST_HUBS
    hubs, rest = (mask.nonzero()[:, 0].tolist() for mask in (is_hub, ~is_hub))
    ties, dynamics = (graph & ~is_hub & ~is_hub[:, None] for graph in (ties, dynamics))
    shape, agents, blocks, kinds = _blocks(response, ties, dynamics, hubs, rest)
    hubs = hubs if blocks else []
    return Structure(blocks, _numbered(kinds), hubs, _mirrors(response, agents, hubs), shape)


def _blocks(
    response: Response, ties: Tensor, dynamics: Tensor, hubs: list[int], rest: list[int]
) -> tuple[str, Blocks, Blocks, list[int]]:
    """The first shape that fits, with its agents, its blocks and their kinds."""
    parts = _components(ties, rest)
    if len(parts) > 1 and max(map(len, parts)) <= _LARGEST_WINDOW:
        blocks = [hubs + part for part in parts]
        return "parts", parts, blocks, _kinds(response, blocks, parts, hubs)
    movers = _components(dynamics, rest)
    for agents in (movers, *_layouts(rest)):
        if len(agents) > 2 and _are_interchangeable(response, agents):
            blocks = _swarm(agents, hubs)
            return "swarm", agents, blocks, [len(block) for block in blocks]
    if windows := _windows(ties, rest):
        blocks, agents = [hubs + window for window in windows], _best_layout(response, rest)
        return "neighbours", agents, blocks, _kinds(response, blocks, agents, hubs)
    if 2 < len(movers) <= 8 and 1 < max(map(len, movers)) <= _LARGEST_AGENT:  # no two alike
        blocks = _swarm(movers, hubs)
        return "swarm", movers, blocks, list(range(len(blocks)))
    return "none", [hubs + rest], [], []


def _components(graph: Tensor, states: list[int]) -> Blocks:
    label = torch.arange(len(graph))
    while not torch.equal(label, least := label.where(graph, len(graph)).amin(1).minimum(label)):
        label = least[least]
    components: dict[int, list[int]] = {}
    for state in states:
        components.setdefault(int(label[state]), []).append(state)
    return list(components.values())


def _layouts(states: list[int]) -> Iterator[Blocks]:
    """The usual ways to list agents' states: agent by agent, or all positions and so on."""
    for size in range(1, _LARGEST_AGENT + 1):
        if len(states) % size == 0 and (count := len(states) // size) > 1:
            yield [states[i * size : (i + 1) * size] for i in range(count)]
            if size > 1:
                yield [states[i::count] for i in range(count)]


def _best_layout(response: Response, states: list[int]) -> Blocks:
    """The one in which most states are like their next agent's."""
    best, most = [states], 0
    for agents in _layouts(states):
        if (count := int(response.follows(_shift(agents, response.d))[states].sum())) > most:
            best, most = agents, count
        if most == len(states):
            break
    return best


def _shift(agents: Blocks, d: int) -> Tensor:
    """The permutation that takes each agent to the next, and the last to the first."""
    image, order = torch.arange(d), torch.tensor(agents)
    image[order] = order.roll(-1, 0)
    return image


def _are_interchangeable(response: Response, agents: Blocks) -> bool:
    """A shift and one swap generate every permutation."""
    if len(set(map(len, agents))) > 1 or len(agents[0]) > _LARGEST_AGENT:
        return False
    return all(response.follows(_shift(some, response.d)).all() for some in (agents, agents[:2]))


def _swarm(agents: Blocks, hubs: list[int]) -> Blocks:
    few = len(agents) * (len(agents) - 1) <= 2 * _MOST_PAIRS
    pairs = [one + other for one, other in combinations(agents, 2)] if few else []
    return [hubs + states for states in agents + pairs]


def _windows(ties: Tensor, states: list[int]) -> Blocks:
    """Each state's neighbours within a few ties, less the windows that others contain."""
    near, step = ties[states], ties.double()
    if near.sum(1).max() > min(_LARGEST_WINDOW, 0.7 * len(states)):
        return []
    while (wider := near.double() @ step > 0).sum(1).max() <= min(_WINDOW, len(states) / 2):
        if torch.equal(wider, near):
            break
        near = wider
    sizes = near.sum(1)
    within = near.double() @ near.double().T == sizes[:, None]
    is_spare = (within & ((sizes[:, None] < sizes) | within.tril(-1))).any(1)
    return [row.nonzero()[:, 0].tolist() for row in near[~is_spare]]


def _kinds(response: Response, blocks: Blocks, agents: Blocks, hubs: list[int]) -> list[int]:
    """Blocks are of a kind if shifting the agents takes one to the next. Reorders their states."""
    kinds, place = list(range(len(blocks))), {frozenset(b): i for i, b in enumerate(blocks)}
    are_parts = sum(map(len, blocks)) - len(hubs) * len(blocks) == sum(map(len, agents))
    for size in set(map(len, agents)):
        peers = [agent for agent in agents if len(agent) == size]
        if are_parts:  # their order means nothing, so put alike ones side by side
            likeness = [float(f"{value:.6g}") for value in response.likeness(torch.tensor(peers))]
            peers = [agent for _, agent in sorted(zip(likeness, peers, strict=True))]
        shift = _shift(peers, response.d)
        follows, image = response.follows(shift).tolist(), shift.tolist()
        successors = {}
        for i, block in enumerate(blocks):
            moved = [image[state] for state in block]
            j = place.get(frozenset(moved), i)
            if j != i and all(follows[state] for state in block if state not in hubs):
                successors[i] = j
        # Along each run from its first block, and then round each ring.
        seen = set()
        for i in sorted(successors, key=set(successors.values()).__contains__):
            while i not in seen and i in successors and (j := successors[i]) not in seen:
                seen.add(i)
                moved = [image[state] for state in blocks[i]]
                if torch.allclose(response.covariance(blocks[i]), response.covariance(moved)):
                    blocks[j], kinds[j] = moved, kinds[i]
                i = j
    return kinds


def _mirrors(response: Response, agents: Blocks, hubs: list[int]) -> Blocks:
    """Independent mirrors, among all if the states are few, else among the likely ones."""
    d, agent = response.d, agents[0]
    alike = len(set(map(len, agents))) == 1 and len(hubs + agent) <= 10
    # Groups of states that are mirrored together, in every combination.
    groups = [[hub] for hub in hubs] + [list(slot) for slot in zip(*agents)] if alike else []  # noqa: B905
    groups = [[i] for i in range(d)] if d <= 10 else groups or [list(range(d))]
    candidates = [
        [i for group, chosen in zip(groups, choice, strict=True) if chosen for i in group]
        for choice in product((False, True), repeat=len(groups))
    ][1:]
    if 10 < d <= _MOST_STATES:
        candidates += [[i] for i in range(d)] + [each for each in agents if len(each) > 1]
    candidates.sort(key=len)
    signs = torch.ones(len(candidates), d, dtype=torch.float64)
    for row, states in zip(signs, candidates, strict=True):
        row[states] = -1
    rows: list[int] = []
    basis: list[int] = []
    for row in response.mirrors(signs).nonzero()[:, 0].tolist():
        bits = sum(1 << state for state in candidates[row])
        for known in basis:  # Gaussian elimination, modulo 2
            bits = min(bits, bits ^ known)
        if bits:
            rows, basis = [*rows, row], [*basis, bits]
    if len(rows) > 16:  # random products of many mirrors confirm them all at once
        chosen = torch.rand(8, len(rows), 1, generator=response.generator) < 0.5
        products = signs[rows].where(chosen, 1).prod(1)
        rows = rows if response.mirrors(products, confirm=True).all() else []
    elif rows:
        rows = torch.tensor(rows)[response.mirrors(signs[rows], confirm=True)].tolist()
    return [sorted(candidates[row]) for row in rows]


def _numbered(labels: list) -> list[int]:
    numbers: dict[object, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
