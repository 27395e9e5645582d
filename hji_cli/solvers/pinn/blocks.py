"""Which states each block of a network sees, and which blocks share their weights."""

from collections.abc import Hashable

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.settings import NetworkSettings


def choose_blocks(
    equation: Equation, settings: NetworkSettings
) -> tuple[list[list[int]], list[int]]:
    """The states of each block, and the index of the weights that it uses."""
    if settings.kind != "factored":
        return [list(range(equation.d))], [0]
    blocks = equation.game.blocks
    if not blocks:
        raise InputError("`network=factored` needs a game that declares `blocks` of states")
    seen: dict[Hashable, int] = {}
    labels = [object() if block.kind is None else block.kind for block in blocks]
    return [list(b.states) for b in blocks], [seen.setdefault(k, len(seen)) for k in labels]
