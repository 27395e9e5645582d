"""A grid solution's error, from how it changes with the resolution."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from torch import Tensor


def estimate_error(
    across: Sequence[float], values: Sequence[Tensor], sharp: bool
) -> tuple[float, float]:
    """The finest level's relative L2 error, and the order of convergence it was found with.

    `values` are each level's at the same points. The last two give the error, and the one before
    them the order. That is held to what lasts: a kink in H soon takes it below three, and one in
    v to one and a half.
    """
    changes = [float((fine - coarse).norm()) for coarse, fine in pairwise(values)]
    ratios = [fine / coarse for coarse, fine in pairwise(across)]
    order = 1.0 if sharp else 2.0
    if len(changes) > 1:
        orders = np.linspace(1, 1.5 if sharp else 3, 41)
        falls = (ratios[-2] ** orders - 1) / (1 - ratios[-1] ** -orders)
        order = float(orders[np.abs(falls * changes[-1] - changes[-2]).argmin()])
    size = max(float(values[-1].norm()), 1e-30)
    return changes[-1] / size / (ratios[-1] ** order - 1), order
