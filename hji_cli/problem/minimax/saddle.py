"""Saddle points of slope·z + ½zᵀHz. H is (n, size, size), or (1, size, size) for all rows."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

from hji_cli.problem.minimax.hamiltonian import ControlHamiltonian, Group, is_traced, joined
from hji_cli.problem.sets import Box, Reals


def free_saddle(H: Tensor, slope: Tensor) -> Tensor:
    """The stationary point over all of ℝᵐ, (n, size)."""
    return -apply(torch.linalg.inv_ex(H).inverse, slope)


def saddle_by_faces(
    hamiltonian: ControlHamiltonian, group: Group, H: Tensor, slope: Tensor
) -> Tensor:
    """Exact on a small box: of the stationary points of all faces, the one of least regret."""
    boxed = [
        isinstance(hamiltonian.factors[i], Box)
        for i in group
        for _ in range(hamiltonian.size((i,)))
    ]
    faces = H.new_tensor(list(product(*[(0, -1, 1) if box else (0,) for box in boxed])))[:, None]
    free, limit = 1 - faces.abs(), H.new_tensor([1 if box else torch.inf for box in boxed])
    inverses = torch.linalg.inv_ex(H * free[..., None] + torch.diag_embed(1 - free)).inverse
    z = apply(inverses, faces - free * slope).nan_to_num(0, 0, 0).clamp(-limit, limit)
    signs = _per_axis(hamiltonian, group, hamiltonian.sign, H)
    rise = signs * (slope + apply(H, z))
    regret = (rise * z / limit + rise.abs()) @ torch.ones_like(limit)
    best = regret.min(0, keepdim=True).indices
    return z.gather(0, best[..., None].expand(1, -1, len(boxed)))[0]


def saddle_by_splitting(
    hamiltonian: ControlHamiltonian, group: Group, H: Tensor, slope: Tensor
) -> Tensor:
    """Douglas-Rachford splitting: by turns an implicit step on L and a projection on the sets."""
    weights = hamiltonian.split(group, H.norm(dim=2))
    for i, weight in weights.items():
        if not isinstance(hamiltonian.factors[i], Box | Reals):  # only these project axis by axis
            weights[i] = weight.mean(1, keepdim=True).expand_as(weight)
    weight = joined(list(weights.values()))
    weight = weight + 1e-3 * weight.amax(1, keepdim=True) + 1e-18
    steps = 3 * _per_axis(hamiltonian, group, hamiltonian.sign, H) / weight
    resolvent = torch.linalg.inv_ex(torch.eye(H.shape[1]).to(H) + steps[..., None] * H).inverse
    push = apply(resolvent, steps * slope)
    y, traced = -push, is_traced(slope)
    for iteration in range(1, 101 if traced else 501):
        z = hamiltonian.project(group, y)
        gap = apply(resolvent, 2 * z - y) - push - z
        y = y.add(gap, alpha=1.5)
        if not traced and iteration % 10 == 0 and not (gap.abs() > 1e-5 * (1 + y.abs())).any():
            break
    return hamiltonian.project(group, y)


def has_saddle(
    hamiltonian: ControlHamiltonian, group: Group, H: Tensor, constrained: bool
) -> Tensor:
    """Whether the solver's answer is the minimax, (n,)."""
    signs = _per_axis(hamiltonian, group, hamiltonian.sign, H)
    own = H * (signs[:, None] + signs) / 2  # each player's block, signed to be positive
    free = _per_axis(hamiltonian, group, lambda i: isinstance(hamiltonian.factors[i], Reals), H)
    if constrained:
        slack = 1e-5 * own.norm(dim=2) + 1e-18
        return _is_positive(own + torch.diag_embed(slack * (1 - 2 * free)))
    # The second player needs an optimum for every first move, and the first one given those.
    follows = _per_axis(hamiltonian, group, lambda i: not hamiltonian.leads(i), H)
    leads, both = 1 - follows, follows[:, None] * follows
    answer = torch.linalg.inv_ex(H * both + leads.diag()).inverse * both
    reduced = (H - H @ answer @ H) * (leads * signs)[:, None] * leads
    return _is_positive(own * both + reduced)


def apply(matrix: Tensor, z: Tensor) -> Tensor:
    """Each row's matrix times that row."""
    if matrix.shape[-3] == 1:
        return z @ matrix[..., 0, :, :].mT
    return (matrix * z[..., None, :]) @ z.new_ones(z.shape[-1])


def _per_axis(
    hamiltonian: ControlHamiltonian, group: Group, of_factor: Callable[[int], int], like: Tensor
) -> Tensor:
    return torch.cat([like.new_full((hamiltonian.size((i,)),), of_factor(i)) for i in group])


def _is_positive(matrix: Tensor) -> Tensor:
    return torch.linalg.cholesky_ex(matrix).info == 0
