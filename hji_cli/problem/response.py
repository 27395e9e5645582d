"""How the equation pulls on each state: what ties states, and which maps leave it alone."""

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.minimax.probes import Prober
from hji_cli.problem.switches import switching_points

_FEW = 12  # points, where every state or every candidate is tried
_MANY = 256  # to confirm what those found


class Response:
    """The derivatives of H, g and the bounds in each state, at points z (n, 2, d).

    A point holds x and p in the domain's half widths, so that states can trade places or signs.
    `equation` is on the CPU in float64.
    """

    def __init__(self, equation: Equation):
        self.equation, self.d, domain = equation, equation.d, equation.domain
        self.generator = torch.Generator().manual_seed(0)
        self.tolerance = 3e-2 if equation.numerical else 3e-5
        n = max(4 * _FEW, min(_MANY, 2**17 // self.d))
        self.t = equation.T * torch.rand(n, generator=self.generator).double()
        x = domain.sample_unit(n, self.generator)
        x[2 * _FEW :: 2] *= equation.recipe.reach  # what lies outside the domain counts too
        # Near the switching points; on them, rounding would choose the side.
        x[-_FEW:] = switching_points(self._all_methods, x[-_FEW:], self.generator) + x[:_FEW] / 1e3
        sharp = [i for i in equation.irregularities if i.kind == "jump" or i.width < torch.inf]
        self.sharp_states = [list(each.states) for each in sharp if each.states]
        for row, each in zip(range(_FEW, n, 2), sharp * 8, strict=False):
            self.t[row] = (each.t + 1e-3 * (2 * self.t[row] - equation.T)).clamp(0, equation.T)
            x[row] = domain.unit(x.new_tensor(each.x)) + min(each.width, 1e-2) * x[row] / 2
        self.spread = Prober(equation.automatic.exact).spread(equation.T)
        p = self.spread / self.d**0.5 * torch.randn(x.shape, generator=self.generator)
        self.z = torch.stack([x, p], 1)
        self.pulls, self.values = self._at(self.t, self.z)
        pulls, values = self.pulls[: 2 * _FEW], self.values[: 2 * _FEW]
        self.scale = pulls.abs().nanmean((0, 2))[:, None] + 1e-100
        self.value_scale = (values - values.nanmean(0)).abs().nanmean(0)
        self.value_scale = self.value_scale + 1e-6 * self.values.abs() + 1e-100

    def ties(self) -> tuple[Tensor, Tensor]:
        """Whether one state's x and p change the other's response: at all, and in f; (d, d)."""
        rows = []
        for states in torch.eye(self.d, dtype=torch.bool).split(max(1, 2**13 // self.d)):
            z = self.z[_FEW : 2 * _FEW].where(states[:, None, None], self.z[:_FEW])
            rows.append((self._gaps(z, self.pulls[:_FEW])[0] > 3 * self.tolerance).any(1))
        changes = torch.cat(rows)
        every, dynamics = changes.any(1), changes[:, 0]
        for states in map(torch.tensor, self.sharp_states):  # a jump has no derivative to show it
            every[states[:, None], states] = True
        return every | every.T, dynamics | dynamics.T

    def follows(self, image: Tensor) -> Tensor:
        """Whether each state i is to the equation as `image[i]` is, once all move there, (d,)."""
        z = torch.empty_like(self.z)
        z[..., image] = self.z
        gaps = (self._at(self.t, z)[0][..., image] - self.pulls) / (self.scale + self.pulls.abs())
        gaps = gaps.nan_to_num(0).abs().amax((0, 1))
        domain, angles = self.equation.domain, torch.zeros(self.d)
        angles[self.equation.game.periodic] = 1
        same = (end[image] == end for end in (domain.lower, domain.upper, angles))
        return (gaps <= self.tolerance) & torch.stack(list(same)).all(0) & (not self.sharp_states)

    def likeness(self, agents: Tensor) -> list[float]:
        """A number for each agent (N, s) that alike ones share, when all are in the same state."""
        z = self.z[:_FEW].clone()
        z[..., agents] = z[..., agents[:1]]
        pulls = (self._at(self.t[:_FEW], z)[0] / self.scale)[..., agents].nan_to_num(0, 0, 0)
        return pulls.abs().sum((0, 1, 3)).tolist()

    def mirrors(self, signs: Tensor, confirm: bool = False) -> Tensor:
        """Whether the equation is the same with the states' signs changed by each row, (K,)."""
        n, holds = len(self.z) if confirm else 3, []
        for part in signs.split(max(1, 2**17 // (n * self.d))):
            odd = torch.ones(len(part), 1, *self.pulls.shape[1:], dtype=part.dtype)
            odd[:, :, :-1] = part[:, None, None]  # the last response is the noise's size
            gaps, values = self._gaps(self.z[:n] * part[:, None, None], self.pulls[:n] * odd)
            worst = torch.maximum(gaps.amax((1, 2, 3)), values.amax((1, 2)))
            holds.append(worst <= self.tolerance)
        return torch.cat(holds)

    def covariance(self, states: list[int]) -> Tensor:
        """σσᵀ among these states, at a point whose states are all alike."""
        equation = self.equation
        x = equation.domain.embed(torch.full_like(self.z[:1, 0], 0.3))
        sigma = equation.sigma(self.t[:1], x, *self._actions(self.t[:1], x, x))
        rows = sigma[..., states, :] if sigma.ndim else sigma * torch.eye(len(states))
        return rows @ rows.mT

    def _gaps(self, z: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
        """How far K variants of the first n points (K, n, 2, d) are from what is expected."""
        count, n = z.shape[:2]
        pulls, values = (
            part.unflatten(0, (count, n))
            for part in self._at(self.t[:n].repeat(count), z.flatten(0, 1))
        )
        gaps = (
            (pulls - expected) / (self.scale + expected.abs()),
            (values - self.values[:n]) / self.value_scale[:n],
        )
        return gaps[0].nan_to_num(0).abs(), gaps[1].nan_to_num(0).abs()

    def _at(self, t: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Responses (n, kinds, d), f first and the noise's size last, and their terms (n, few)."""
        equation, half_width = self.equation, self.equation.domain.half_width
        x, p = equation.domain.embed(z[:, 0]), z[:, 1] / half_width
        a, b = self._actions(t, x, p)
        with torch.enable_grad():
            x.requires_grad_()
            f, sigma = equation.drift(t, x, a, b), equation.sigma(t, x, a, b)
            terms = [equation.running_cost(t, x, a, b) + (p * f).sum(1)]
            if sigma.ndim:  # how the noise is correlated along p
                terms.append((p[:, None] @ sigma).square().sum((1, 2)).detach())
            others = [
                name
                for name in equation.methods
                if name not in ("drift", "diffusion", "running_cost")
            ]
            terms += [equation.outputs(name, t, x, a, b)[:, 0] for name in others]
            slopes = [
                torch.autograd.grad(term.sum(), x, materialize_grads=True)[0] * half_width
                for term in terms
                if term.requires_grad
            ]
        noise = (sigma.norm(dim=-1) if sigma.ndim else sigma).expand_as(x)
        pulls = torch.stack([f / half_width, *slopes, noise / half_width], 1)
        return pulls.detach(), torch.stack(terms, 1).detach()

    def _all_methods(self, z: Tensor) -> list[Tensor]:
        equation, generator = self.equation, torch.Generator().manual_seed(0)
        at = (
            self.t[-len(z) :],
            equation.domain.embed(z),
            *equation.random_actions(len(z), generator),
        )
        return [equation.outputs(method, *at) for method in equation.methods]

    def _actions(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        equation, hessian = self.equation, None
        if equation.controls_noise:
            bend = (equation.automatic.exact.noise_sign or 1e-3) * self.spread
            hessian = (bend / equation.domain.half_width**2).diag().expand(len(x), -1, -1)
        return equation.policy(t, x, p, hessian)
