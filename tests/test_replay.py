"""One state, replayed, gives what the function itself gives."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from hji_cli.analysis.feedback import SingleState
from hji_cli.analysis.recording import record_for_any_batch

TABLE, KNOTS = torch.arange(12.0).view(4, 3) ** 2, torch.tensor([-0.5, 0.0, 0.5])


def gradient(function):
    def by_x(t, x):
        with torch.enable_grad():
            x = x.clone().requires_grad_()
            return torch.autograd.grad(function(x).sum(), x)[0]

    return by_x


def in_place(t, x):
    y = torch.zeros(len(x), 4)
    y[:, 1:] += x
    y[:, 0] = t
    y[:, [0, 2]] = y[:, [2, 0]]
    return y.mul_(2)


ROW_WISE = {
    "arithmetic": lambda t, x: (2 - x / 3).add(x**2, alpha=0.3).addcmul(x, x.cos()) % 1.5,
    "options": lambda t, x: x.sub(t[:, None], alpha=2).div(0.3, rounding_mode="floor"),
    "comparisons": lambda t, x: x.where((x > 0) & ~(x >= t[:, None]), 7).masked_fill(x < -0.5, 1),
    "clamps": lambda t, x: x.clamp(-0.2, 0.3) + x.clamp(max=KNOTS) + x.clamp_min(0.1),
    "reductions": lambda t, x: x.sum(1, True) + x.norm(dim=1)[:, None] + x.norm(1, 1, True),
    "extremes": lambda t, x: x.max(1).indices + x.amin(1) + (x > 0).any(1) + (x > 0).sum(1),
    "rearranging": lambda t, x: functional.pad(
        torch.cat([x.roll(1, 1), x.flip(1)], 1), (1, 2), value=4
    ),
    "look-ups": lambda t, x: (
        TABLE[torch.searchsorted(KNOTS, t, right=True)] + TABLE.take((x > 0) + 3)
    ),
    "products": lambda t, x: (x @ TABLE.T)[:, 1:] + (x[:, None] @ x[..., None])[:, 0],
    "backward": gradient(lambda x: functional.silu(x[:, 1:]).norm(dim=1) * x[:, 0] + x.min(1)[0]),
    "in place": in_place,
    "untranslated": lambda t, x: x.sort(1).values.cumsum(1).erf(),
}


def points(n):
    uniform = torch.rand(n, 4, generator=torch.Generator().manual_seed(n)) * 2 - 1
    return uniform[:, 0], uniform[:, 1:]


def compare_rows(function):
    single = SingleState(lambda t, x: [function(t, x)], *points(1))
    for t, x in zip(*(column.split(1) for column in points(30)), strict=True):
        np.testing.assert_allclose(single(t.numpy(), x.numpy())[0], function(t, x), 1e-4, 1e-5)
    return single


@pytest.mark.parametrize("name", ROW_WISE)
def test_a_replay_follows_its_arguments(name):
    assert compare_rows(ROW_WISE[name]).replay is not None


@pytest.mark.parametrize(
    "function",
    [
        lambda t, x: x if x[0, 0] > 0 else -x,
        lambda t, x: x * torch.from_numpy(np.abs(t.numpy())),
        lambda t, x: x + max(x[0].tolist()),
        lambda t, x: x + x[x > 0].sum(),
    ],
    ids=["a branch", "NumPy", "a list", "a mask"],
)
def test_what_a_recording_would_miss_is_still_right(function):
    compare_rows(function)


@pytest.mark.parametrize("name", ["in place", "backward", "products"])
def test_a_recording_for_any_batch_takes_any_number_of_rows(name):
    graph = record_for_any_batch(ROW_WISE[name], *points(3))
    for n in (1, 4, 50):
        torch.testing.assert_close(graph(*points(n)), ROW_WISE[name](*points(n)))


def test_a_loop_over_the_rows_is_not_recorded_for_any_batch():
    with pytest.raises(RuntimeError, match="number of rows"):
        record_for_any_batch(lambda t, x: torch.stack([row.sin() for row in x]), *points(3))
