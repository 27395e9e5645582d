"""A network's further inputs: the game's own `features`, and where a tube's paths are heading."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.derived import derived_inputs


@dataclass(frozen=True)
class FeatureSpec:
    """Plain data that fixes the further inputs. Each is standardised by `mean` and `spread`."""

    own: bool = False  # whether the game's `features` are among them
    look_ahead: list[float] = field(default_factory=list)  # times at t = 0; they shrink to 0 at T
    mean: list[float] = field(default_factory=list)
    spread: list[float] = field(default_factory=list)
    derived: dict[str, list[float]] = field(default_factory=dict)  # see derived.py


class Features:
    """ψ(t, x), (n, E), and its derivatives, all by autograd."""

    def __init__(self, equation: Equation, spec: FeatureSpec):
        self.equation, self.spec, like = equation, spec, equation.domain.lower
        self.mean, self.spread = like.new_tensor(spec.mean), like.new_tensor(spec.spread)
        self.look_ahead = like.new_tensor(spec.look_ahead)[:, None]

    def __call__(self, t: Tensor, x: Tensor) -> Tensor:
        return (self.raw(t, x) - self.mean) / self.spread

    def raw(self, t: Tensor, x: Tensor) -> Tensor:
        """Before they are standardised."""
        own = self.equation.features(x) if self.spec.own else None
        ahead = self._bounds_ahead(t, x) if self.spec.look_ahead else []
        derived = derived_inputs(self.equation, self.spec.derived, t, x)
        return torch.cat([x[:, :0] if own is None else own, *ahead, *derived], 1)

    def with_pull_back(self, t: Tensor, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """ψ, and the map from a derivative by ψ (n, E) to that by x (n, d)."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = x.detach().clone().requires_grad_()
            psi = self(t.clone(), leaf)

        def pull_back(adjoint: Tensor) -> Tensor:
            with torch.inference_mode(False), torch.enable_grad():
                return _gradient((psi * adjoint.clone()).sum(), leaf, again=False)[0]

        return psi.detach(), pull_back

    def jet(self, t: Tensor, x: Tensor, moves: Tensor) -> Tensor:
        """ψ, its generator and its slopes, (n, 2 + k, E). `moves` is as in `Ansatz.jet`."""
        with torch.inference_mode(False), torch.enable_grad():
            t, x = t.clone().requires_grad_(), x.clone().requires_grad_()
            psi = self(t, x)
            # A vector-Jacobian product is linear in its vector, so its derivative by that vector
            # is a Jacobian-vector product.
            vector = torch.zeros_like(psi, requires_grad=True)
            by_t, by_x = _gradient((psi * vector).sum(), t, x)
            drift, *noises = moves.clone().unbind(1)
            rate, slopes = by_t.sum() + (by_x * drift).sum(), []
            for u in noises:
                slope = (by_x * u).sum()
                rate = rate + (_gradient(slope, x)[0] * u).sum() / 2
                slopes.append(slope)
            rows = [_gradient(total, vector, again=False)[0] for total in (rate, *slopes)]
        return torch.stack([psi.detach(), *rows], 1).nan_to_num(0.0, 0.0, 0.0)

    def _bounds_ahead(self, t: Tensor, x: Tensor) -> list[Tensor]:
        """The bounds along the straight line that x is on if both players keep their middle action.

        The least of them is the value of a tube in which nobody steers, so the network is left to
        learn what steering adds.
        """
        equation, game, n = self.equation, self.equation.game, x.shape[0]
        a, b = (player.centre.expand(n, -1) for player in (game.control, game.disturbance))
        ahead = self.look_ahead * (1 - t / equation.T)
        coasted = torch.addcmul(x, ahead[..., None], equation.drift(t, x, a, b))
        bounds = equation.bounds((t + ahead).flatten(), coasted.flatten(0, 1))
        return [bound.view(len(self.look_ahead), n).T for bound in bounds if bound is not None]


def _gradient(total: Tensor, *leaves: Tensor, again: bool = True) -> tuple[Tensor, ...]:
    """Zero where `total` does not depend on a leaf. With `again`, it can be differentiated."""
    if not total.requires_grad:
        return tuple(map(torch.zeros_like, leaves))
    return torch.autograd.grad(
        total, leaves, retain_graph=True, create_graph=again, materialize_grads=True
    )
