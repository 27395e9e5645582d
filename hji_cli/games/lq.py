"""The zero-sum linear-quadratic game, whose value follows from a Riccati equation."""

import math

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.game import Game
from hji_cli.problem.parameters import Matrix, array, integer, noise, positive
from hji_cli.problem.sets import Box, Reals

MOST_STATES = 200


class LQ(Game):
    """f = Ax + Ba + Cb, c = xᵀQx + aᵀRa − bᵀSb, g = xᵀGx. Matrices left out come from `seed`."""

    def __init__(
        self,
        d: int = 4,
        seed: int = 0,
        A: Matrix | None = None,
        B: Matrix | None = None,
        C: Matrix | None = None,
        Q: Matrix | None = None,
        R: Matrix | None = None,
        S: Matrix | None = None,
        G: Matrix | None = None,
        sigma: float | Matrix | None = None,
        T: float = 1.0,
    ):
        d, T = integer("problem.d", d, 1, MOST_STATES), positive("problem.T", T)
        seed = integer("problem.seed", seed, 0, 2**32 - 1)

        def drawn(name: str, rows: int, columns: int) -> Tensor:
            # RandomState's stream never changes, so a checkpoint's game stays the same game.
            stream = np.random.RandomState([seed, ord(name[0])])
            return torch.from_numpy(stream.standard_normal((rows, columns)) / math.sqrt(columns))

        def weight(name: str, given: Matrix | None, size: int, scale: float = 1.0) -> Tensor:
            if given is not None:
                matrix = array(f"problem.{name}", given, (size, size))
                return (matrix + matrix.T) / 2
            root = drawn(name, size, size)
            return scale * (torch.eye(size) + root @ root.T) / 2

        m, k = max(2, (d + 1) // 2), max(2, d // 3)
        self.A = 0.5 * drawn("A", d, d) if A is None else array("problem.A", A, (d, d))
        self.B = drawn("B", d, m) if B is None else array("problem.B", B, (d, None))
        self.C = 0.5 * drawn("C", d, k) if C is None else array("problem.C", C, (d, None))
        self.sigma = 0.2 * drawn("noise", d, max(1, d - 1)) if sigma is None else noise(sigma, d)
        m, k = self.B.shape[1], self.C.shape[1]
        self.Q, self.G = weight("Q", Q, d), weight("G", G, d)
        self.R, self.S = weight("R", R, m), weight("S", S, k, scale=2.0)
        for name, matrix in (("R", self.R), ("S", self.S)):
            if torch.linalg.cholesky_ex(matrix).info:
                raise InputError(f"problem.{name} must be positive definite")
        super().__init__(
            domain=Box([-1.0] * d, [1.0] * d), horizon=T, control=Reals(m), disturbance=Reals(k)
        )
        if S is None:  # twice the weight that keeps P finite, so that P stays moderate
            for _ in range(20):
                if self._riccati(self.S / 2) is not None:
                    break
                self.S = 2 * self.S
        table = self._riccati(self.S)
        if table is None:
            raise InputError(
                "the value is infinite, as the Riccati equation blows up: raise problem.S or "
                "lower problem.T"
            )
        self._table = table.numpy()  # not a tensor, so that it stays in float64
        self.control_gain = -torch.linalg.solve(self.R, self.B.T).T / 2
        self.disturbance_gain = torch.linalg.solve(self.S, self.C.T).T / 2

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return x @ self.A.T + a @ self.B.T + b @ self.C.T

    def diffusion(self, t: Tensor, x: Tensor) -> Tensor:
        return self.sigma

    def running_cost(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return _form(self.Q, x) + _form(self.R, a) - _form(self.S, b)

    def terminal_cost(self, x: Tensor) -> Tensor:
        return _form(self.G, x)

    def minimax(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        return p @ self.control_gain, p @ self.disturbance_gain

    def exact_value(self, t: Tensor, x: Tensor) -> Tensor:
        """v = xᵀP(t)x + k(t), (n,) in float64: cubic between the times of the table."""
        table = torch.from_numpy(self._table).to(x.device)
        position = (1 - t.double() / self.horizon) * (len(table) - 1)
        interval = position.long().clamp(0, len(table) - 2)
        points = torch.cat([x.double(), torch.ones_like(position)[:, None]], 1)
        value = torch.zeros_like(position)
        for i in interval.unique().tolist():
            rows = interval == i
            s = position[rows] - i
            (start, start_rate), (end, end_rate) = _form(table[i : i + 2], points[rows])
            bend = (1 - s) * (start_rate - end + start) + s * (end - start - end_rate)
            value[rows] = start + s * (end - start) + s * (1 - s) * bend
        return value

    def _riccati(self, S: Tensor) -> Tensor | None:
        """diag(P, k) and its change per step, back from T: (steps + 1, 2, d + 1, d + 1).

        Each step is the exact flow of the Hamiltonian matrix. None if P blows up.
        """
        A, Q, P, d = self.A, self.Q, self.G, len(self.A)
        identity = torch.eye(d, dtype=A.dtype)
        M = self.B @ torch.linalg.solve(self.R, self.B.T) - self.C @ torch.linalg.solve(S, self.C.T)
        hamiltonian = torch.cat([torch.cat([-A, M], 1), torch.cat([Q, A.T], 1)])
        speed = sum(torch.linalg.eigvals(each).abs().max() for each in (hamiltonian, M @ P))
        steps = int(min(max(16 * float(speed) * self.horizon, 128), 2e7 / (d + 1) ** 2, 8192))
        h = self.horizon / steps
        flow = torch.linalg.matrix_exp(h * hamiltonian)
        sigma = self.sigma if self.sigma.ndim else self.sigma * identity
        table = A.new_zeros(steps + 1, 2, d + 1, d + 1)
        for row in table:
            row[0, :d, :d], row[1, :d, :d] = P, h * (A.T @ P + P @ A + Q - P @ M @ P)
            X, Y = (flow[:, :d] + flow[:, d:] @ P).split(d)
            if not X.isfinite().all():
                return None
            if (X - identity).norm() >= 1 and torch.linalg.eigvals(X).real.min() <= 0:
                return None
            P = torch.linalg.solve(X.T, Y.T)
        rate, acceleration = h * (table[:, :, :d, :d] * (sigma @ sigma.T)).sum((2, 3)).T
        gains = (rate[1:] + rate[:-1]) / 2 - acceleration.diff() / 12
        table[1:, 0, d, d], table[:, 1, d, d] = gains.cumsum(0), rate
        return table


def _form(matrix: Tensor, x: Tensor) -> Tensor:
    """xᵀ matrix x for each row of x."""
    return (x @ matrix * x).sum(-1)
