"""The error of a value against a reference, in the three measures that reports give."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Score:
    relative: float  # ‖value − reference‖₂ / ‖reference‖₂
    largest: float  # max |value − reference|
    over_spread: float  # ‖value − reference‖₂ / ‖reference − its mean‖₂

    def __str__(self) -> str:
        return (
            f"relative L2 {self.relative:.2e}, largest absolute error {self.largest:.2e}, "
            f"{self.over_spread:.2e} of the value's spread"
        )

    @classmethod
    def of(cls, mean_square: Tensor, reference: Tensor, largest: float = math.nan) -> Score:
        """From the error's mean square (), and the values (n,) that it is measured against."""
        reference = reference.double()
        sizes = torch.stack([reference.square().mean(), reference.var(correction=0)])
        ratios = (mean_square / sizes).sqrt().where(mean_square != 0, 0)  # 0/0 is no error
        return cls(ratios[0].item(), largest, ratios[1].item())


def score(value: Tensor, reference: Tensor) -> Score:
    """Compare (n,) with (n,). A ratio is infinite where the reference is zero, or constant."""
    error = value.double() - reference.to(value.device, torch.float64)
    return Score.of(error.square().mean(), reference.to(value.device), error.abs().max().item())
