"""The quickest minimax, for a model whose code is affine in the actions: it needs no check."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hji_cli.problem.minimax.hamiltonian import ControlHamiltonian, joined
from hji_cli.problem.placement import ordinary
from hji_cli.problem.sets import Reals

_ROWS = 211  # a prime, so that what varies with the point is known by its size
_MOST_GAINS = 2**16  # entries of a constant ∂f/∂z that is kept as a matrix
# Linear in each argument alone.
_PRODUCTS = {"mul", "rmul", "matmul", "rmatmul", "mm", "bmm", "mv", "einsum", "linear", "cross"}
# Linear in all of them at once, or blind to their values.
_SUMS = set(
    "add radd sub rsub neg cat concat stack hstack column_stack unbind split chunk sum mean cumsum "  # noqa: SIM905
    "view reshape flatten unflatten squeeze unsqueeze expand expand_as repeat repeat_interleave "
    "roll flip transpose permute clone contiguous double get len size dim is_floating_point "
    "zeros_like ones_like full_like new_zeros new_ones new_full new_tensor".split()
)
_SELECTIONS = {"getitem", "setitem", "where", "pad"}  # linear in what they select from


@dataclass
class Affine:
    """L's slope in all the actions is p·gains + offset, or else measured at each point."""

    gains: Tensor | None  # (d, size)
    offset: Tensor | None  # (size,)

    def actions(
        self, hamiltonian: ControlHamiltonian, t: Tensor, x: Tensor, p: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The optimal a and b."""
        if not hamiltonian.factors:
            return p[:, :0], p[:, :0]
        if self.gains is None or self.offset is None:
            slope = _slope(hamiltonian, t, x, p)
        else:
            slope = torch.addmm(self.offset, p, self.gains)
        parts = hamiltonian.split(hamiltonian.all_factors, slope).items()
        signed = (part if hamiltonian.sign(i) > 0 else -part for i, part in parts)
        return hamiltonian.actions(
            [s.minimise(z) for s, z in zip(hamiltonian.factors, signed, strict=True)]
        )


def find_affine(hamiltonian: ControlHamiltonian) -> Affine | None:
    """The closed form, if every operation that the model applies to the actions is affine."""
    model, size = hamiltonian.model, hamiltonian.size(hamiltonian.all_factors)
    if not size:
        return Affine(None, None)
    if model.controls_noise or any(isinstance(s, Reals) for s in hamiltonian.factors):
        return None
    t, x = model.domain.centre.new_zeros(_ROWS), model.domain.centre.repeat(_ROWS, 1)
    with torch.enable_grad():
        z = [part.repeat(_ROWS, 1).requires_grad_() for part in hamiltonian.references]
        a, b = hamiltonian.actions(z)
        with _Operations() as seen:
            for method in ("drift", "running_cost"):
                model.call(method, t, x, a, b, guard_kinks=False)
    if not seen.are_affine:
        return None
    if seen.gain_varies or size * model.d > _MOST_GAINS or model.d > 512:
        return Affine(None, None)
    p = torch.cat([0 * x[:1], torch.eye(model.d).to(x)])
    slopes = _slope(hamiltonian, t[:1].repeat(len(p)), x[:1].repeat(len(p), 1), p)
    return Affine(slopes[1:] - slopes[0], slopes[0])


def _slope(hamiltonian: ControlHamiltonian, t: Tensor, x: Tensor, p: Tensor) -> Tensor:
    """∂L/∂z, (n, size), from one backward pass."""
    model = hamiltonian.model
    with torch.inference_mode(False), torch.enable_grad():
        z = [
            part.expand(x.shape[0], -1).detach().requires_grad_() for part in hamiltonian.references
        ]
        at = ordinary(t), ordinary(x), *hamiltonian.actions(z)
        terms = [(model.call("drift", *at, guard_kinks=False), ordinary(p))]
        if model.objective.has_running_cost:
            terms.append((model.call("running_cost", *at, guard_kinks=False), torch.ones_like(t)))
        if not (terms := [pair for pair in terms if pair[0].requires_grad]):
            return torch.zeros_like(joined(z))
        outputs, weights = zip(*terms, strict=True)
        return joined(torch.autograd.grad(outputs, z, weights, materialize_grads=True))


class _Operations(TorchFunctionMode):
    """Watches what is done to the tensors that require a gradient: those made from the actions."""

    are_affine, gain_varies = True, False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "").strip("_")
        tensors = list(_tensors([args, list((kwargs or {}).values())]))
        acting = [tensor for tensor in tensors if tensor.requires_grad]
        result = function(*args, **(kwargs or {}))
        if name in ("bool", "item", "tolist", "numpy") and tensors[0].dtype == torch.bool:
            self.are_affine = False  # other points may take another branch
        elif acting and name == "to":
            self.are_affine &= result.is_floating_point()
        elif acting and name not in _SUMS:
            divides = name in ("div", "truediv") and acting[0] is args[0] and not kwargs
            scales = len(acting) == 1 and (name in _PRODUCTS or divides)
            self.are_affine &= scales or name in _SELECTIONS
            others = (tensor for tensor in tensors if not tensor.requires_grad)
            self.gain_varies |= any(tensor.numel() % _ROWS == 0 for tensor in others)
            # A mask picks other rows elsewhere, and none of them here.
            self.gain_varies |= any(tensor.numel() % _ROWS for tensor in acting)
        return result


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
