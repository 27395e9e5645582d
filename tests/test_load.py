from pathlib import Path

import numpy as np
import pytest
import torch

import hji_cli
from hji_cli import InputError

HARBOUR = Path(__file__).parents[1] / "examples" / "harbour.py"
X = np.array([[0.3, -0.2], [-1.0, 1.0], [0.5, 0.7]])


@pytest.fixture(scope="module")
def solution(trained):
    return hji_cli.load(trained())


def test_the_answers_are_the_games(solution):
    assert solution.value(1.0, X) == pytest.approx(10 * ((X - 0.9) ** 2).sum(1), rel=1e-5)
    x, step = X[0], 1e-2 * np.eye(2)
    slope = (solution.value(0.2, x + step) - solution.value(0.2, x - step)) / 2e-2
    gradient = solution.gradient(0.2, x)
    assert gradient == pytest.approx(slope, rel=1e-2)
    assert solution.control(0.2, x) == pytest.approx(-gradient / np.linalg.norm(gradient), abs=1e-5)
    assert solution.disturbance(0.2, x) == pytest.approx(-0.1 * solution.control(0.2, x), abs=1e-5)


@pytest.mark.parametrize("name", ["value", "gradient", "control", "disturbance", "covers"])
def test_one_state_agrees_with_a_batch_of_any_shape(solution, name):
    method, t = getattr(solution, name), np.array([0.0, 0.4, 1.0])
    batch = method(t, X)
    assert isinstance(batch, np.ndarray) and len(batch) == 3
    close = {"rtol": 1e-4, "atol": 1e-5}
    for i in range(3):
        single = method(t[i], X[i].tolist())
        assert single.shape == batch.shape[1:]
        np.testing.assert_allclose(single, batch[i], **close)
        np.testing.assert_allclose(method(t[i], X)[i], batch[i], **close)
        np.testing.assert_allclose(method(t, X[i])[i], batch[i], **close)
    np.testing.assert_allclose(method(t[:, None], X), batch, **close)
    assert method(0, np.stack([X, X])).shape == (2, *batch.shape)
    assert method(0, X[:0]).shape == (0, *batch.shape[1:])


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_tensors_give_tensors_in_any_grad_mode(trained, solution, mode):
    with mode():
        loaded = hji_cli.load(trained())
        for dtype in (torch.float32, torch.float64):
            for rows in (0, slice(None)):
                x = torch.tensor(X[rows], dtype=dtype, requires_grad=True)
                for name in ("value", "gradient", "control"):
                    result = getattr(loaded, name)(0.1, x)
                    assert result.dtype == dtype and not result.requires_grad
                    assert result.numpy() == pytest.approx(getattr(solution, name)(0.1, X[rows]))
        assert loaded.covers(0.1, x).dtype == torch.bool


def test_numpy_keeps_its_precision(solution):
    assert solution.control(0, X.astype(np.float32)).dtype == np.float32
    assert solution.control(0, [0, 1]).dtype == np.float64


def test_uncovered_points_raise_unless_loaded_to_extrapolate(trained, solution):
    x = [[0, 0], [40, 0]]
    assert solution.covers(0, x).tolist() == [True, False]
    assert solution.covers([1 + 1e-12, 1.1, np.nan], [0, 0]).tolist() == [True, False, False]
    with pytest.raises(InputError, match=r"row 1\. .*x0 in \[.*extrapolate=True"):
        solution.value(0, x)
    with pytest.raises(InputError, match="did not cover"):
        solution.control(0, x[1])
    bold = hji_cli.load(trained(), extrapolate=True)
    assert bold.control(0, x[1]) == pytest.approx(bold.control(0, x)[1], abs=1e-5)
    with pytest.raises(InputError, match="t must be in"):
        bold.value(2, x)


@pytest.mark.parametrize(
    ("t", "x", "message"),
    [
        (0, [0, 0, 0], r"x must have shape \(2,\)"),
        ([0, 0], 0.5, r"the arguments are \(t, x\)"),
        ([0, 0], X, "one entry for each state"),
        (-0.1, [0, 0], r"t must be in \[0, 1\], not -0.1"),
        (0, [[0, 0], [np.nan, 0]], "x is not finite in row 1"),
        (0, [[0, 0], [0]], "regular array"),
        ("now", [0, 0], "t must be numbers"),
    ],
)
def test_bad_arguments_are_named(solution, t, x, message):
    with pytest.raises(InputError, match=message):
        solution.control(t, x)


def test_the_recording_of_an_automatic_minimax_is_used_and_faithful(trained):
    run = trained("problem=custom", f"problem.file={HARBOUR}")
    result = hji_cli.load(run, HARBOUR, extrapolate=True)
    t, x = torch.linspace(0, result.game.horizon, 30), 2 * result.sample(30)
    rows = [result._feedback.replay(*point) for point in zip(t.numpy(), x.numpy(), strict=True)]
    *found, is_right = (
        torch.from_numpy(np.concatenate(parts)) for parts in zip(*rows, strict=True)
    )
    expected = [result.control(t, x), result.disturbance(t, x), result.covers(t, x)]
    assert is_right.all()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
