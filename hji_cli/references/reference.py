"""A trusted value of one game."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.errors import InputError


@dataclass(frozen=True)
class Reference:
    """Valid in the game's domain, at `times` or, if those are None, at all times."""

    formula: Callable[[Tensor, Tensor], Tensor]  # on the CPU in float64
    times: tuple[float, ...] | None
    accuracy: float  # estimated relative L2 error over the domain at t = 0
    source: str

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        """v at t (n,) and x (n, d): (n,), like x in dtype and device."""
        times, states = (part.detach().to("cpu", torch.float64) for part in (t, x))
        if self.times is not None:
            gaps = (times[:, None] - times.new_tensor(self.times)).abs().amin(1)
            if (gaps > 1e-6 * self.times[-1]).any():
                known = ", ".join(f"{time:g}" for time in self.times)
                raise InputError(f"the reference is known only at t = {known}")
        return self.formula(times, states).to(x)
