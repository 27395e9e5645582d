"""A game's own functions, on one device and in one dtype."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hji_cli.problem.game import ARGUMENTS, Game, arguments_of
from hji_cli.problem.helpers import stated_methods
from hji_cli.problem.objective import Bounds, Objective
from hji_cli.problem.placement import Adapter, placed
from hji_cli.problem.user_errors import UserErrors


class Model:
    """Shapes: t (n,), x (n, d), a (n, m), b (n, k). `game` is a private copy."""

    def __init__(
        self, game: Game, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
    ):
        # With its index, so that it compares equal to the device of a tensor.
        self.device, self.dtype = torch.empty(0, device=device).device, dtype
        self.game = placed(game, self.device, dtype)
        self.domain, self.d = self.game.domain, game.domain.dim
        self.m, self.k = game.control.dim, game.disturbance.dim
        self._needs_no_adapter: set[tuple[str, bool]] = set()
        self.stated = stated_methods(self.game, self.call)
        # Those of them that enter the equation.
        self.methods = [m for m in self.stated if m not in ("features", "project", "minimax")]
        self.has_features, self.has_projection = "features" in self.stated, "project" in self.stated
        self.objective = Objective(game, self.methods, self.call)
        self.discount, self.endless = self.objective.discount, self.objective.endless
        self.is_tube = self.objective.is_tube
        self.control_minimises = self.objective.control_minimises
        self.T = 1.0 if self.endless else game.horizon  # `Equation` finds an endless game's
        self._noise_takes_actions = "a" in arguments_of(game, "diffusion")
        self._is_angle = torch.zeros(self.d, dtype=torch.bool, device=self.device)
        self._is_angle[game.periodic] = True

    @cached_property
    def controls_noise(self) -> bool:
        """Whether σ depends on the actions: by its graph, or else by its values."""
        if not self._noise_takes_actions:
            return False
        game, generator, n = self.game, torch.Generator(self.device).manual_seed(0), 64
        with torch.inference_mode(False), torch.enable_grad():
            x = self.domain.sample(n, generator)
            t = self.T * torch.empty_like(x[:, 0]).uniform_(generator=generator)
            a, b = (
                s.sample(n, generator).requires_grad_(s.dim > 0)
                for s in (game.control, game.disturbance)
            )
            one, other = self.sigma(t, x, a, b), self.sigma(t, x, a.flip(0), b.flip(0))
        return one.requires_grad or not torch.equal(one, other)

    def call(self, method: str, *arguments: Tensor, guard_kinks: bool = True) -> Any:
        """A method's result. What it raises becomes an InputError with the user's line.

        In grad mode, `guard_kinks` keeps the derivatives of roots and norms finite at zero.
        """
        guard_kinks &= torch.is_grad_enabled()
        use = method, guard_kinks
        with UserErrors():
            if use in self._needs_no_adapter:
                return getattr(self.game, method)(*arguments)
            with Adapter(self.device, self.dtype, guard_kinks) as adapter:
                result = getattr(self.game, method)(*arguments)
        result = adapter.place(result)
        if not adapter.was_needed:  # it costs microseconds an operation
            self._needs_no_adapter.add(use)
        return result

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """f, (n, d)."""
        return self.call("drift", t, x, a, b)

    def running_cost(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """c, (n,)."""
        if not self.objective.has_running_cost:
            return torch.zeros_like(t)
        return self.call("running_cost", t, x, a, b)

    def terminal(self, x: Tensor) -> Tensor:
        """g, (n,). In a tube it follows from the target and the obstacle at T."""
        return self.objective.terminal(x)

    def terminal_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """g (n,) and ∇g (n, d), without a graph. Finite at kinks."""
        with torch.inference_mode(False), torch.enable_grad():
            x = x.detach().clone().requires_grad_()
            g = self.terminal(x)
            if not g.requires_grad:
                return g, torch.zeros_like(x)
            return g.detach(), torch.autograd.grad(g.sum(), x, materialize_grads=True)[0]

    def sigma(
        self, t: Tensor, x: Tensor, a: Tensor | None = None, b: Tensor | None = None
    ) -> Tensor:
        """σ: () for a multiple of the identity, (d, w) if constant, else (n, d, w).

        The actions are needed if they set the noise, and ignored otherwise.
        """
        if not self._noise_takes_actions:
            sigma = self.call("diffusion", t, x)
        elif a is not None and b is not None:
            sigma = self.call("diffusion", t, x, a, b)
        elif self.controls_noise:
            raise TypeError("the actions set the noise, so sigma needs them")
        else:
            sets = self.game.control, self.game.disturbance
            sigma = self.call("diffusion", t, x, *(s.centre.expand(x.shape[0], -1) for s in sets))
        return torch.as_tensor(sigma, dtype=self.dtype, device=self.device)

    def bounds(self, t: Tensor, x: Tensor) -> Bounds:
        """What the objective lets the value be."""
        return self.objective.bounds(t, x)

    def features(self, x: Tensor) -> Tensor | None:
        """The game's further inputs for a network, (n, F), if it has any."""
        return self.call("features", x) if self.has_features else None

    def project(self, x: Tensor) -> Tensor:
        """The nearest states that can occur: angles wrapped, then the game's own `project`."""
        x = self.wrap(x)
        return self.call("project", x) if self.has_projection else x

    def sample(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """n states, uniform in the domain and then projected, (n, d)."""
        x = self.domain.sample(n, generator)
        return self.project(x) if self.has_projection else x

    def outputs(self, method: str, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """Any method but `minimax` as a matrix (n, outputs). σ's columns are mixed into one."""
        if method != "diffusion":
            given = {"t": t, "x": x, "a": a, "b": b}
            values = self.call(method, *(given[name] for name in ARGUMENTS[method]))
            return values.reshape(len(t), -1)
        sigma = torch.atleast_2d(self.sigma(t, x, a, b))
        weights = 1 + 0.618 * torch.arange(sigma.shape[-1]).to(sigma) % 1
        return (sigma @ weights).expand(len(t), -1)

    def wrap(self, x: Tensor) -> Tensor:
        """The same states with their angles inside the domain."""
        if not self.game.periodic:
            return x
        lower, upper = self.domain.lower, self.domain.upper
        return torch.where(self._is_angle, lower + (x - lower) % (upper - lower), x)

    def describe(self, t: Tensor, x: Tensor) -> str:
        """One point, t () and x (d,), by the names of its states."""
        named = [f"{n}={v:.4g}" for n, v in zip(self.game.state_names, x.tolist(), strict=True)]
        return ", ".join([f"t={float(t):.4g}", *named[:8], *(["…"] if self.d > 8 else [])])
