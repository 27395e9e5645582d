"""obstacle2d by DeepXDE: a hard terminal condition, Adam, and then L-BFGS, as its manual advises.

python benchmarks/peer_deepxde.py SECONDS OUT.json
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ["DDE_BACKEND"] = "pytorch"

import deepxde as dde
import torch

from hji_cli.analysis.score import score
from hji_cli.games.catalog import GameSpec, build_game
from hji_cli.problem.equation import Equation
from hji_cli.references import reference_for

SPEC = GameSpec("obstacle2d", {})
EQUATION = Equation(build_game(SPEC))
MARGIN = 1.3  # optimal paths leave the domain, and on the domain alone the error stalls
OUTPUT_SCALE = 25.0  # the size of (v − g)/T


def residual(xt: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    x, t = xt[:, :2].detach(), xt[:, 2].detach()
    p = torch.cat([dde.grad.jacobian(v, xt, j=j) for j in range(2)], 1)
    f, c = EQUATION.greedy(t, x, p.detach())
    laplacian = sum(dde.grad.hessian(v, xt, i=j, j=j) for j in range(2))
    rest = dde.grad.jacobian(v, xt, j=2) + EQUATION.sigma(t, x) ** 2 / 2 * laplacian
    return ((c + (p * f).sum(1))[:, None] + rest) / OUTPUT_SCALE


class Watch(dde.callbacks.Callback):
    """Logs the error, off the clock, and stops training at `deadline`."""

    def __init__(self) -> None:
        super().__init__()
        self.x = EQUATION.domain.sample(2000, torch.Generator().manual_seed(0))
        self.t = torch.zeros(2000)
        self.truth = reference_for(SPEC).value(self.t, self.x)
        self.curve, self.deadline, self.started = [], 0.0, time.monotonic()

    def on_epoch_end(self) -> None:
        now = time.monotonic()
        seconds = now - self.started
        self.model.stop_training = seconds > self.deadline
        if not self.curve or seconds > 1.1 * self.curve[-1][0] or self.model.stop_training:
            with torch.no_grad():
                v = self.model.net(torch.cat([self.x, self.t[:, None]], 1))[:, 0]
            self.curve.append((seconds, score(v, self.truth).relative))
            self.started += time.monotonic() - now


def main(seconds: float, out: Path) -> None:
    dde.config.set_random_seed(0)
    box = dde.geometry.Rectangle([-MARGIN] * 2, [MARGIN] * 2)
    region = dde.geometry.GeometryXTime(box, dde.geometry.TimeDomain(0, 1))
    network = dde.nn.FNN([3, *[48] * 4, 1], "tanh", "Glorot normal")
    network.apply_output_transform(
        lambda xt, y: EQUATION.terminal(xt[:, :2])[:, None] + (1 - xt[:, 2:]) * OUTPUT_SCALE * y
    )
    model, watch = dde.Model(dde.data.TimePDE(region, residual, [], 4000), network), Watch()
    model.compile("adam", lr=1e-3)
    watch.deadline = seconds / 3
    model.train(iterations=10**7, display_every=10**7, callbacks=[watch])
    dde.optimizers.set_LBFGS_options(maxiter=10**7, ftol=0, gtol=0)
    dde.optimizers.LBFGS_options.update(iter_per_step=100, fun_per_step=125)
    model.compile("L-BFGS")
    watch.deadline = seconds
    model.train(display_every=10**7, callbacks=[watch])
    out.write_text(json.dumps(watch.curve))


if __name__ == "__main__":
    main(float(sys.argv[1]), Path(sys.argv[2]))
