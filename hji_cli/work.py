"""What a computation costs, counted and not timed, so that a seed repeats its result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

# Seconds on one ordinary core.
PER_CALL, PER_NUMBER, PER_PRODUCT = 4e-6, 8e-10, 4e-11
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "linear", "einsum"}
CALLS_IN_BACKWARD = 8  # autograd's own calls cannot be seen


@dataclass(frozen=True)
class Work:
    """Nominal seconds for one call on a batch: `fixed`, and `per_row` for each of its rows."""

    fixed: float = 0.0
    per_row: float = 0.0

    @classmethod
    def of(cls, function: Callable[[], object], rows: int) -> Work:
        """Count the operations of a call, be they the network's, the game's or the minimax's."""
        function()  # a first call fills caches
        with _Tally() as tally:
            function()
        return cls(tally.fixed, tally.variable / rows)

    def fit(
        self, seconds: float, steps: int, fewest_rows: int, fewest_steps: int = 1
    ) -> tuple[int, int]:
        """The steps and rows that fill `seconds`. Steps give way only to keep the fewest rows."""
        affordable = int(seconds / (self.fixed + fewest_rows * self.per_row))
        steps = max(min(steps, affordable), steps // 8, fewest_steps)
        return steps, max(fewest_rows, int((seconds / steps - self.fixed) / self.per_row))


class _Tally(TorchFunctionMode):
    fixed = variable = 0.0

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        output = result[0] if isinstance(result, tuple) and result else result
        if isinstance(output, Tensor):
            calls = CALLS_IN_BACKWARD if name == "grad" else 1
            self.fixed += calls * PER_CALL
            inputs = [a for a in args if isinstance(a, Tensor)]
            if output._base is None or name in PRODUCTS:  # a view is free
                self.variable += calls * PER_NUMBER * max(a.numel() for a in [output, *inputs])
            if name in PRODUCTS:
                self.variable += PER_PRODUCT * output.numel() * inputs[0].shape[-1]
        return result
