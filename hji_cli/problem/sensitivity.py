"""The equation's derivatives in each state: which states are coupled, and which are alike."""

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.minimax.probes import Prober
from hji_cli.problem.support import drift_and_noise
from hji_cli.problem.switches import switching_points

_FEW = 12  # points, where every state is varied in turn
_MANY = 256  # points, to test a permutation


class Sensitivity:
    """f, the noise's size, and the derivatives of H, g and the bounds in x, at points z (n, 2, d).

    A point holds x and p in the domain's half widths, so that states can trade places.
    `equation` is on the CPU in float64.
    """

    def __init__(self, equation: Equation):
        self.equation, self.d, domain = equation, equation.d, equation.domain
        self.tolerance = 3e-2 if equation.numerical else 3e-5
        generator, n = torch.Generator().manual_seed(0), max(4 * _FEW, min(_MANY, 2**17 // self.d))
        self.t = equation.T * torch.rand(n, generator=generator).double()
        x = domain.sample_unit(n, generator)
        x[2 * _FEW :: 2] *= equation.recipe.reach  # what lies outside the domain counts too
        # Near the switching points; on them, rounding would choose the side.
        x[-_FEW:] = switching_points(self._all_methods, x[-_FEW:], generator) + x[:_FEW] / 1e3
        sharp = [i for i in equation.irregularities if i.kind == "jump" or i.width < torch.inf]
        self.sharp_states = [list(each.states) for each in sharp if each.states]
        for row, each in zip(range(_FEW, n, 2), sharp * 8, strict=False):
            self.t[row] = (each.t + 1e-3 * (2 * self.t[row] - equation.T)).clamp(0, equation.T)
            x[row] = domain.unit(x.new_tensor(each.x)) + min(each.width, 1e-2) * x[row] / 2
        self.spread = Prober(equation.automatic.exact).spread(equation.T)
        p = self.spread / self.d**0.5 * torch.randn(x.shape, generator=generator)
        self.z = torch.stack([x, p], 1)
        self.derivatives = self._derivatives(self.t, self.z)
        self.scale = self.derivatives[: 2 * _FEW].abs().nanmean((0, 2))[:, None] + 1e-100

    def couplings(self) -> tuple[Tensor, Tensor]:
        """Whether one state's x and p change another's derivatives: any, and f alone; (d, d)."""
        rows = []
        for varied in torch.eye(self.d, dtype=torch.bool).split(max(1, 2**13 // self.d)):
            z = self.z[_FEW : 2 * _FEW].where(varied[:, None, None], self.z[:_FEW])
            found = self._derivatives(self.t[:_FEW].repeat(len(z)), z.flatten(0, 1))
            gaps = self._gaps(found.unflatten(0, z.shape[:2]), self.derivatives[:_FEW])
            rows.append((gaps > 3 * self.tolerance).any(1))
        changes = torch.cat(rows)
        every, dynamics = changes.any(1), changes[:, 0]
        for states in map(torch.tensor, self.sharp_states):  # a jump has no derivative to show it
            every[states[:, None], states] = True
        return every | every.T, dynamics | dynamics.T

    def is_equivariant(self, image: Tensor) -> Tensor:
        """Under the permutation i -> `image[i]`, whether each state keeps its derivatives, (d,)."""
        z = torch.empty_like(self.z)
        z[..., image] = self.z
        gaps = self._gaps(self._derivatives(self.t, z)[..., image], self.derivatives).amax((0, 1))
        domain, angles = self.equation.domain, torch.zeros(self.d)
        angles[self.equation.game.periodic] = 1
        same = (end[image] == end for end in (domain.lower, domain.upper, angles))
        return (gaps <= self.tolerance) & torch.stack(list(same)).all(0) & (not self.sharp_states)

    def sort_keys(self, agents: Tensor) -> list[float]:
        """A number for each agent (N, s) that alike ones share, when all are in the same state."""
        z = self.z[:_FEW].clone()
        z[..., agents] = z[..., agents[:1]]
        found = (self._derivatives(self.t[:_FEW], z) / self.scale)[..., agents].nan_to_num(0, 0, 0)
        return [float(f"{key:.6g}") for key in found.abs().sum((0, 1, 3)).tolist()]

    def covariance(self, states: list[int]) -> Tensor:
        """σσᵀ among these states, at a point whose states are all alike."""
        equation = self.equation
        x = equation.domain.embed(torch.full_like(self.z[:1, 0], 0.3))
        sigma = equation.sigma(self.t[:1], x, *self._actions(self.t[:1], x, x))
        rows = sigma[..., states, :] if sigma.ndim else sigma * torch.eye(len(states))
        return rows @ rows.mT

    def _gaps(self, found: Tensor, expected: Tensor) -> Tensor:
        return ((found - expected) / (self.scale + expected.abs())).nan_to_num(0).abs()

    def _derivatives(self, t: Tensor, z: Tensor) -> Tensor:
        """(n, few, d), with f first."""
        equation, half_width = self.equation, self.equation.domain.half_width
        x, p = equation.domain.embed(z[:, 0]), z[:, 1] / half_width
        a, b = self._actions(t, x, p)
        others = [m for m in equation.methods if m not in ("drift", "diffusion", "running_cost")]
        with torch.enable_grad():
            x.requires_grad_()
            f, noise = drift_and_noise(equation, t, x, a, b)
            terms = [equation.running_cost(t, x, a, b) + (p * f).sum(1)]
            terms += [equation.outputs(method, t, x, a, b) for method in others]
            slopes = [
                torch.autograd.grad(term.sum(), x, materialize_grads=True)[0] * half_width
                for term in terms
                if term.requires_grad
            ]
        return torch.stack([f / half_width, *slopes, noise / half_width], 1).detach()

    def _all_methods(self, z: Tensor) -> list[Tensor]:
        equation, generator = self.equation, torch.Generator().manual_seed(0)
        t, x = self.t[-len(z) :], equation.domain.embed(z)
        a, b = equation.random_actions(len(z), generator)
        return [equation.outputs(method, t, x, a, b) for method in equation.methods]

    def _actions(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        equation, hessian = self.equation, None
        if equation.controls_noise:
            curvature = (equation.automatic.exact.noise_sign or 1e-3) * self.spread
            hessian = (curvature / equation.domain.half_width**2).diag().expand(len(x), -1, -1)
        return equation.policy(t, x, p, hessian)
