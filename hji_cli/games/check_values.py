"""Check what one of a game's methods returns, by calling it."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.game import arguments_of
from hji_cli.problem.model import Model
from hji_cli.problem.sets import ActionSet, Ball, Box, Finite
from hji_cli.problem.support import Support

Inputs = dict[str, Tensor]
_SPECIAL = 12  # rows at which trouble gathers: the centre, the origin, corners, t = 0 and T


class MethodCheck:
    """`model` is on the CPU in float64."""

    def __init__(self, model: Model, method: str):
        self.model, self.method = model, method
        self.arguments = arguments_of(model.game, method)
        self.generator = torch.Generator().manual_seed(0)
        # A count of rows that no other size has, so that a wrong axis cannot pass for the right.
        rows = max(min(200_000 // model.d, 500), 40)
        self.n = next(n for n in range(rows, rows + 4) if n not in (model.d, model.m, model.k))
        self.shrink = 1.0  # of the actions, towards zero
        self.inputs = self._random_inputs()

    def run(self) -> None:
        """An InputError at the first fault."""
        self._moderate_actions()
        inputs = self._with_special_rows()
        before = {name: value.clone() for name, value in inputs.items()}
        values = self._call(inputs)
        for name in self.arguments:
            if not torch.equal(inputs[name], before[name]):
                self._refuse(f"changes {name} in place: work on {name}.clone()")
        self._refuse_at(inputs, ~values.isfinite().all(1), "is NaN or infinite")
        self._refuse_at(inputs, ~values.float().isfinite().all(1), "is too large for float32")
        self._check_rows(inputs, values)
        if self.method == "minimax":
            return
        if self.method == "project":
            again = self._call(inputs | {"x": values})
            remedy = ": return the nearest state that can occur"
            moved = _differ(again, values, 1e-3)
            moved[:_SPECIAL] = False  # the nearest state to a centre may not exist
            self._refuse_at(inputs, moved, "moves its own result again", remedy)
            return
        self._check_periods()
        if self.method != "diffusion" or "a" in self.arguments:
            self._check_gradients(inputs)

    def _moderate_actions(self) -> None:
        """A cost may overflow far out in a generous set, where no optimum lies."""
        for _ in range(12 * (self.method == "running_cost")):
            values = self._call(self.inputs)
            if not values.float().isinf().any():
                return
            self.shrink /= 10
            self.inputs = self._random_inputs()

    def _actions(self, actions: ActionSet) -> Tensor:
        parts = [torch.zeros(self.n, 0, dtype=torch.float64)]
        for s in actions.factors:
            z = s.sample_unit(self.n, self.generator)
            if self.shrink < 1 and isinstance(s, Box | Ball):
                z = s.project(s.unit(0 * z)).lerp(z, self.shrink)
            parts.append(s.embed(z))
        return torch.cat(parts, 1)

    def _call(self, inputs: Inputs) -> Tensor:
        """The result as (n, numbers), once its type and shape are right."""
        model, n = self.model, len(inputs["t"])
        result = model.call(self.method, *(inputs[name] for name in self.arguments))
        if self.method == "diffusion":
            return self._sigma(result, n)
        if self.method == "minimax":
            if not isinstance(result, tuple | list) or len(result) != 2:
                self._refuse("must return a pair (a, b); with one player, b is p[:, :0]")
            a, b = result
            return torch.cat([self._shaped(a, n, model.m), self._shaped(b, n, model.k)], 1)
        if self.method in ("drift", "project"):
            return self._shaped(result, n, model.d)
        if self.method == "features":
            is_matrix = isinstance(result, Tensor) and result.ndim == 2
            return self._shaped(result, n, max(result.shape[1], 1) if is_matrix else 1)
        return self._shaped(result, n)[:, None]

    def _shaped(self, result: Any, n: int, *columns: int) -> Tensor:
        wanted = _in_symbols((n, *columns), self.n)
        if not isinstance(result, Tensor):
            remedy = {
                "NoneType": "add the `return`",
                "ndarray": "NumPy cuts the gradient, so use torch's functions",
                "list": "join the columns with torch.stack(..., dim=1)",
                "tuple": "join the columns with torch.stack(..., dim=1)",
            }.get(kind := type(result).__name__, "for a constant, use torch.full_like(x[:, 0], c)")
            self._refuse(f"must return a tensor of shape {wanted}, not {kind}: {remedy}")
        if not result.is_floating_point():
            self._refuse(f"must return real numbers, not {result.dtype}")
        if result.shape != (n, *columns):
            if n == 1:
                remedy = "give squeeze() its dim"
            elif result.shape == (n, 1) and not columns:
                remedy = "take a[:, 0] rather than a[:, :1], or end with .sum(dim=1)"
            elif result.shape == (n, n):
                remedy = "an (n,) and an (n, 1) tensor were combined; take a[:, 0] rather than a"
            elif columns:
                remedy = "join (n,) columns with torch.stack(..., dim=1), (n, j) with torch.cat"
            else:
                remedy = "sum over dim=1 only"
            found = _in_symbols(result.shape, self.n)
            self._refuse(f"must return shape {wanted} for {_rows(n)}, not {found}: {remedy}")
        return result

    def _sigma(self, result: Any, n: int) -> Tensor:
        d, wanted = self.model.d, f"a number, ({self.model.d}, w) or (n, {self.model.d}, w)"
        try:
            sigma = torch.as_tensor(result, dtype=torch.float64)
        except TypeError, ValueError, RuntimeError:
            self._refuse(f"must return {wanted}, not {type(result).__name__}")
        if not sigma.numel() or (sigma.ndim and sigma.shape[:-1] not in ((d,), (n, d))):
            remedy = "for one noise on each state, use torch.diag_embed on (d,) or (n, d)"
            self._refuse(f"must return {wanted}, not {_in_symbols(sigma.shape, self.n)}: {remedy}")
        if sigma.ndim == 3:
            return sigma.flatten(1)
        return torch.atleast_2d(sigma).norm(dim=1).expand(n, -1)

    def _check_rows(self, inputs: Inputs, values: Tensor) -> None:
        if _differ(self._call(inputs), values, 1e-9).any():
            self._refuse("gives other numbers each time: put noise in diffusion, not in torch.rand")
        for rows in (torch.arange(self.n).flip(0)[::2], torch.tensor([self.n - 2])):
            alone = self._call({name: value[rows] for name, value in inputs.items()})
            if alone.shape != values[rows].shape or _differ(alone, values[rows], 1e-6).any():
                self._refuse(
                    "mixes rows, which are separate points: give every sum, norm, mean and max its "
                    "dim=1, and write x[:, 0] rather than x[0]"
                )

    def _check_periods(self) -> None:
        for i in self.model.game.periodic:
            x, period = self.inputs["x"].clone(), 2 * float(self.model.domain.half_width[i])
            x[:, i] += period
            wrong = _differ(self._call(self.inputs | {"x": x}), self._call(self.inputs), 1e-3)
            if wrong.any():
                name = self.model.game.state_names[i]
                self._refuse(
                    f"is not periodic in {name}, whose period is the domain's width, {period:.6g}: "
                    f"use {name} through cos and sin, or take it out of `periodic`"
                )

    def _check_gradients(self, special: Inputs) -> None:
        """Autograd must agree with differences along a random line through each point."""
        inputs, other = self.inputs, self._random_inputs()
        values = self._call(inputs)
        weights = torch.randn(values.shape[1], generator=self.generator).double()
        weights /= values.abs().amax(0).clamp_min(1e-100)
        game, step = self.model.game, 1e-6
        for name in "ab" if self.method == "diffusion" else self.arguments:
            line = other[name] - inputs[name]
            if name in "ab":
                line = line * _is_continuous(game.control if name == "a" else game.disturbance)
            ahead, behind = (
                self._call(inputs | {name: inputs[name] + h * line}) for h in (step, -step)
            )
            measured = (ahead - behind) @ weights / (2 * step)
            derived = (self._gradient(inputs, name, weights) * line).reshape(self.n, -1).sum(1)
            allowed = 1e-3 * (measured.abs() + derived.abs()) + 1e-7 * self.model.d**0.5
            if ((measured - derived).abs() > allowed).double().mean() > 0.02:
                self._refuse(
                    f"cuts the gradient in {name}: use torch's functions on it, without .detach(), "
                    ".item(), NumPy or torch.tensor(...)"
                )
        if "a" not in self.arguments:  # the solvers differentiate these in x
            wrong = ~self._gradient(special, "x", weights).isfinite().all(1)
            remedy = "; in torch.where both branches must be finite, so clamp their arguments"
            self._refuse_at(special, wrong, "has a NaN or infinite gradient", remedy)

    def _gradient(self, inputs: Inputs, name: str, weights: Tensor) -> Tensor:
        with torch.enable_grad():
            leaf = inputs[name].clone().requires_grad_()
            total = (self._call(inputs | {name: leaf}) @ weights).sum()
            if not total.requires_grad:
                return torch.zeros_like(leaf)
            try:
                return torch.autograd.grad(total, leaf, materialize_grads=True)[0]
            except RuntimeError as error:
                cause = str(error).partition(":")[0]
                self._refuse(f"cannot be differentiated ({cause}): write y = y + z, not y += z")

    def notes(self, support: Support) -> list[str]:
        """On where paths may go outside the domain."""
        domain, objective, t = self.model.domain, self.model.objective, self.inputs["t"]
        x = domain.embed(1.5 * domain.unit(self.inputs["x"]))
        reached = ((x > support.lower) & (x < support.upper)).all(1) & (self.method != "minimax")
        if objective.has_exit and not self.method.startswith("exit"):
            reached &= objective.exit_level(t, x) > 0
        outside = self.inputs | {"x": x}
        for row in (reached & ~self._call(outside).isfinite().all(1)).nonzero().flatten().tolist():
            return [
                f"{self.method} is NaN or infinite outside the domain, at "
                f"{self._point(outside, row)}. Paths go there: clamp the state inside it"
            ]
        return []

    def _random_inputs(self) -> Inputs:
        model, n, generator = self.model, self.n, self.generator
        x = model.domain.sample(n, generator)
        return {
            "t": model.T * torch.rand(n, generator=generator).double(),
            "x": x,
            "a": self._actions(model.game.control),
            "b": self._actions(model.game.disturbance),
            "p": torch.randn(x.shape, generator=generator).double() / model.domain.half_width,
            "h": torch.ones_like(x).diag_embed() if "h" in self.arguments else x[:, :0],
        }

    def _with_special_rows(self) -> Inputs:
        domain, inputs = self.model.domain, {k: v.clone() for k, v in self.inputs.items()}
        t, x = inputs["t"], inputs["x"]
        x[:_SPECIAL] = torch.where(x[:_SPECIAL] > domain.centre, domain.upper, domain.lower)
        x[0:2], x[2:4] = domain.centre, (0 * domain.centre).clamp(domain.lower, domain.upper)
        x[4], x[5] = domain.lower, domain.upper
        if self.model.has_projection and self.method != "minimax":
            # The centre may be no state at all, as with a zero quaternion.
            x[:4] = x[:4].lerp(self.inputs["x"][:4], 1e-3)
        t[:_SPECIAL:2], t[1:_SPECIAL:2], inputs["p"][0] = 0, self.model.T, 0
        return inputs

    def _point(self, inputs: Inputs, row: int) -> str:
        actions = [
            f", {name}=({', '.join(f'{v:.4g}' for v in inputs[name][row].tolist())})"
            for name in self.arguments[2:].strip("h")
            if 0 < inputs[name].shape[1] <= 8
        ]
        return self.model.describe(inputs["t"][row], inputs["x"][row]) + "".join(actions)

    def _refuse_at(
        self,
        inputs: Inputs,
        wrong: Tensor,
        fault: str,
        remedy: str = ": guard its divisions, roots and logarithms, with clamp for instance",
    ) -> None:
        for row in wrong.nonzero().flatten().tolist():
            self._refuse(f"{fault} at {self._point(inputs, row)}{remedy}")

    def _refuse(self, fault: str) -> NoReturn:
        raise InputError(f"{self.method} {fault}")


def _differ(first: Tensor, second: Tensor, tolerance: float) -> Tensor:
    size = second.abs().amax(0) + 1e-6 * second.abs().max()
    return ((first - second).abs() > tolerance * size).any(1)


def _is_continuous(actions: ActionSet) -> Tensor:
    return torch.tensor([not isinstance(s, Finite) for s in actions.factors for _ in range(s.dim)])


def _in_symbols(shape: tuple[int, ...], n: int) -> str:
    return str(tuple("n" if size == n else size for size in shape)).replace("'", "")


def _rows(n: int) -> str:
    return "one row" if n == 1 else "n rows"
