"""Algorithm 2: policy iteration, with a network trained on each linear equation."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import DivergedError, InputError
from hji_cli.games.equation import Equation
from hji_cli.solvers import samplers
from hji_cli.solvers.ansatz import Ansatz
from hji_cli.solvers.clock import Clock
from hji_cli.solvers.collocation import Pool, System, residual_and_slopes
from hji_cli.solvers.compiler import Function, accelerate
from hji_cli.solvers.coverage import Coverage
from hji_cli.solvers.design import choose_blocks, choose_form
from hji_cli.solvers.network import Network
from hji_cli.solvers.neural import Greedy, NetworkSolution
from hji_cli.solvers.plan import Plan, make_plan
from hji_cli.solvers.settings import Settings
from hji_cli.solvers.soap import Soap
from hji_cli.solvers.step import Step
from hji_cli.solvers.viscosity import added_viscosity

HELD_OUT = 256  # points of each pool that are measured, and never trained on
REFRESH_EVERY = 20  # steps between updates of SOAP's bases
KNEE = 1.0  # of the robust loss, in median residuals
YIELD_SECONDS = 1.0


@dataclass(frozen=True)
class Progress:
    step: int
    fraction: float
    row: dict[str, float] | None  # the figures of a policy iteration that has just ended


class Training:
    """A training that can stop after any `Progress`, and go on exactly from its `state`."""

    def __init__(
        self,
        equation: Equation,
        settings: Settings,
        warm_start: NetworkSolution | None = None,
        seconds: float | None = None,
    ):
        """`seconds`, if the run is to be counted in time, lets the sizes suit it."""
        plan = make_plan(equation, settings, seconds)
        generator = _generator(equation, settings.seed)
        if warm_start is None:
            ansatz = Ansatz(equation, choose_form(equation, settings.network, generator))
            network = Network(
                (ansatz.features, *[plan.width] * plan.depth, 1),
                "sine" if settings.network.kind == "sine" else "silu",
                tuple(choose_blocks(equation, settings.network)[1]),
            )
            layers = network.initial_layers(generator, settings.network.scaled)
        else:
            ansatz, network, layers = _adopt(equation, settings, warm_start)
        self._set_up(equation, settings, plan, ansatz, network)
        self.flat, self.bases = self.optimizer.start([w.to(equation.domain.lower) for w in layers])
        self.frozen = self.flat
        self.clock = Clock(plan.iterations * plan.steps, warm=warm_start is not None)
        self._reached = self._sample(self.solution, 1000, generator)

    def _set_up(
        self, equation: Equation, settings: Settings, plan: Plan, ansatz: Ansatz, network: Network
    ) -> None:
        self.equation, self.settings, self.plan = equation, settings, plan
        self.ansatz, self.network = ansatz, network
        self.optimizer = Soap(tuple(network.shapes), settings.schedule.optimizer == "soap")
        self._step: Function | None = None

    @property
    def step(self) -> int:
        return self.clock.step

    @property
    def solution(self) -> NetworkSolution:
        return self._solution(self.flat)

    def run(self, seconds: float | None = None) -> Iterator[Progress]:
        """Train to the end of the schedule, which is fitted into `seconds` if given."""
        clock = self.clock
        clock.start(seconds, stretch=self.settings.schedule.iterations is None)
        while not clock.finished:
            # Improve: freeze the greedy policies, and gather points where they lead.
            if clock.inner == 0:
                self.frozen = self.flat
            policies = self._solution(self.frozen)
            pool, system, weight = self._improve(policies, seconds is not None)
            held_out = system.rows(slice(HELD_OUT))
            knee = KNEE * self._residual(policies, held_out).abs().median() + 1e-7

            # Evaluate: fit the network to the linear equation of those policies.
            loss = yield from self._evaluate(pool, system, knee)

            row = self._measure(policies, pool.points.rows(slice(HELD_OUT)), held_out, weight)
            self._reached = pool.points
            clock.end_iteration()
            row = {"iteration": clock.iteration, "step": clock.step, "loss": loss, **row}
            yield Progress(clock.step, clock.fraction, row)

    def extend(self, factor: float = 1.0) -> None:
        """Add a further schedule, `factor` times as long as the last."""
        self.clock.extend(factor, self.plan.steps)

    def state(self) -> dict[str, Any]:
        """Plain data from which `from_state` goes on exactly."""
        return {
            "solution": self.solution.state(),
            "plan": asdict(self.plan),
            "clock": self.clock.state(),
            **{name: getattr(self, name).cpu().clone() for name in ("flat", "frozen", "bases")},
        }

    @classmethod
    def from_state(
        cls, equation: Equation, settings: Settings, state: dict[str, Any]
    ) -> "Training":
        self = cls.__new__(cls)
        stored = NetworkSolution.from_state(equation, state["solution"])
        self._set_up(equation, settings, Plan(**state["plan"]), stored.ansatz, stored.network)
        self.flat, self.frozen, self.bases = (
            state[name].to(equation.domain.lower, copy=True) for name in ("flat", "frozen", "bases")
        )
        self.clock, self._reached = Clock(**state["clock"]), stored.coverage
        return self

    def _solution(self, flat: Tensor) -> NetworkSolution:
        layers = [layer.weights for layer in self.optimizer.unpack(flat)]
        reached = getattr(self, "_reached", None)

        def coverage() -> Coverage:
            if isinstance(reached, Coverage):
                return reached
            return Coverage.around(self.equation, reached.t, reached.x)

        return NetworkSolution(
            self.equation, self.settings.network, self.ansatz, self.network, layers, coverage
        )

    def _sample(self, policies: NetworkSolution, n: int, generator: torch.Generator) -> Greedy:
        sampler = self.settings.sampler
        if sampler.kind == "uniform":
            return samplers.uniform(self.equation, policies.greedy, n, generator, sampler.box_scale)
        return samplers.rollout(self.equation, policies.greedy, n, generator)

    def _improve(self, policies: NetworkSolution, timed: bool) -> tuple[Pool, System, Tensor]:
        equation, plan, schedule = self.equation, self.plan, self.settings.schedule
        generator = _generator(equation, self.settings.seed, self.clock.iteration)
        n = plan.points + HELD_OUT
        points = self._sample(policies, n, generator)
        order = torch.randperm(len(points.t), generator=generator, device=equation.device)
        points = points.rows(order[:n])
        if self.clock.iteration == 0 and schedule.first_policies == "random":
            at = (points.t, points.x, *equation.random_actions(n, generator))
            points = points._replace(f=equation.drift(*at), c=equation.running_cost(*at))
        viscosity = added_viscosity(equation, points, self.clock.maturity)
        probes = plan.probes, plan.correction_probes
        pool = Pool(policies, points, viscosity, probes, schedule.loss == "robust", generator)
        system, weight = pool.system(policies, slice(None), pool.points)
        if self._step is None:
            self._step = self._prepare_step(system, timed)
        return pool, system, weight[:HELD_OUT]

    def _prepare_step(self, system: System, timed: bool) -> Function:
        step = Step(self.network, self.optimizer, self.settings.schedule.loss == "robust")
        example = self.flat, self.bases, *system.rows(slice(self.plan.batch)), self.flat[:2]
        choice = self.settings.compile
        build = choice == "always" or (choice == "auto" and self.plan.compiled)
        # A run counted in steps must not depend on what the cache happens to hold.
        with self.clock.paused():
            return accelerate(step, example, build or (timed and choice == "auto"), build)

    def _evaluate(self, pool: Pool, system: System, knee: Tensor) -> Iterator[Progress]:
        plan, clock, schedule = self.plan, self.clock, self.settings.schedule
        assert self._step is not None
        random = np.random.default_rng([self.settings.seed, clock.iteration])
        offset = random.integers(plan.points)
        rates = [
            self.optimizer.rates(plan.learning_rate * factor, clock.step - clock.inner + i)
            for i, factor in enumerate(clock.decay(plan.steps, schedule.decay))
        ]
        numbers = torch.stack([knee.new_tensor(rates), knee.expand(len(rates))], 1).unbind()
        due = time.monotonic() + YIELD_SECONDS
        while True:
            first = HELD_OUT + (offset + clock.inner * plan.batch) % (plan.points - plan.batch + 1)
            rows = slice(first, first + plan.batch)
            batch = system.rows(rows)
            if self.settings.method == "direct":
                now, at = self.solution, pool.points.rows(rows)
                batch = pool.system(now, rows, now.greedy(at.t, at.x, (at.g, at.dg)))[0]
            self.flat, loss = self._step(self.flat, self.bases, *batch, numbers[clock.inner])
            clock.tick()
            if clock.step % REFRESH_EVERY == 0 or clock.step < 5:
                self.optimizer.refresh(self.flat, self.bases)
            ended = clock.inner == plan.steps or clock.out_of_time
            if ended or time.monotonic() > due:
                self.flat = self.flat.clone()  # a CUDA graph writes over its outputs
                if not self.flat.isfinite().all():
                    raise DivergedError(f"the weights stopped being finite by step {clock.step}")
                if ended:
                    return loss.item()
                yield Progress(clock.step, clock.fraction, None)
                due = time.monotonic() + YIELD_SECONDS

    def _residual(self, solution: NetworkSolution, system: System) -> Tensor:
        output = self.network.forward_jet(solution.layers, system.jet)[0]
        return residual_and_slopes(output, system.coefficients)[0]

    def _measure(
        self, before: NetworkSolution, points: Greedy, system: System, weight: Tensor
    ) -> dict[str, float]:
        """Root mean squares over the held-out points."""
        after, t, x = self.solution, points.t, points.x
        v, p = after.value_and_gradient(t, x)
        new, old = (torch.cat(self.equation.policy(t, x, q), 1) for q in (p, points.p))
        differences = {
            "residual": self._residual(after, system) / weight,
            "value_change": v - before.value(t, x),
            "policy_change": (new - old).norm(dim=1),
        }
        return {
            name: gap.double().square().mean().sqrt().item() for name, gap in differences.items()
        }


def solve(equation: Equation, settings: Settings, seconds: float | None = None) -> NetworkSolution:
    training = Training(equation, settings, seconds=seconds)
    for _ in training.run(seconds):
        pass
    return training.solution


def _generator(equation: Equation, *keys: int) -> torch.Generator:
    seed = np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0]
    return torch.Generator(equation.device).manual_seed(int(seed))


def _adopt(equation: Equation, settings: Settings, old: NetworkSolution):
    blocks, kinds = choose_blocks(equation, old.settings)
    if blocks != old.ansatz.form.blocks or equation.game.periodic != old.equation.game.periodic:
        raise InputError("a warm start needs a game with the same states, angles and blocks")
    return Ansatz(equation, old.ansatz.form), old.network, old.layers
