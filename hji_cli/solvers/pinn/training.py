"""Algorithm 2: policy iteration, with a network trained on each linear equation."""

import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import DivergedError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.pinn import samplers
from hji_cli.solvers.pinn.ansatz import Ansatz
from hji_cli.solvers.pinn.clock import Clock
from hji_cli.solvers.pinn.collocation import Pool
from hji_cli.solvers.pinn.compiler import Function, accelerate
from hji_cli.solvers.pinn.cost import Cost
from hji_cli.solvers.pinn.coverage import Coverage
from hji_cli.solvers.pinn.design import adopt, design
from hji_cli.solvers.pinn.network import Network
from hji_cli.solvers.pinn.neural import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.plan import WORTH_COMPILING, Plan, make_plan
from hji_cli.solvers.pinn.pseudo_time import relaxation
from hji_cli.solvers.pinn.soap import Soap
from hji_cli.solvers.pinn.step import Step, System, residual_and_slopes
from hji_cli.solvers.pinn.viscosity import added_viscosity
from hji_cli.solvers.settings import Settings
from hji_cli.solvers.solver import Progress, Solver

REFRESH_EVERY = 40  # steps between updates of SOAP's bases
POLISH = (0.6, 0.9)  # the part of the schedule over which the paths become faithful
KNEE = 3.0  # of the robust loss, in median residuals
YIELD_SECONDS = 1.0


class Training(Solver):
    """A training that can stop after any `Progress`, and go on exactly from its `state`."""

    _coverage: Callable[[], Coverage]  # of the last pool, found only when it is asked for

    def __init__(
        self,
        equation: Equation,
        settings: Settings,
        warm_start: NetworkSolution | None = None,
        seconds: float | None = None,
    ):
        """`seconds`, if the run is to be counted in time, lets the sizes suit it."""
        generator = _generator(equation, settings.seed)
        ansatz, network = (
            design(equation, settings, seconds, generator)
            if warm_start is None
            else adopt(equation, warm_start)
        )
        plan = make_plan(equation, settings, network, seconds)
        self._set_up(equation, settings, plan, ansatz, network)
        if warm_start is None:
            layers = network.initial_layers(generator, settings.network.scaled)
        else:
            layers = list(warm_start.layers)
        self.optimizer_state, self.bases = self.optimizer.start(
            [w.to(equation.domain.lower) for w in layers]
        )
        self.frozen = self.optimizer_state  # the weights whose greedy policies are being evaluated
        self.clock = Clock(
            budget=plan.iterations or plan.seconds,
            counted=plan.iterations is not None,
            steps=plan.steps,
            warm=warm_start is not None,
        )
        self._coverage = partial(
            Coverage.around, equation, self.optimizer_state[:0], equation.domain.sample(0)
        )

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
        return self._solution(self.optimizer_state)

    def run(self, budget: Budget | None = None) -> Iterator[Progress]:
        clock = self.clock
        clock.start(budget.left if budget and budget.deadline is not None else None)
        while not clock.finished:
            # Improve: freeze the greedy policies, and gather points where they lead.
            if clock.inner == 0:
                self.frozen = self.optimizer_state
            policies = self._solution(self.frozen)
            pool, system = self._improve(policies)
            held = slice(self.plan.held_out)
            held_out, weight = pool.system(policies, held, pool.points.rows(held))
            knee = KNEE * self._residual(policies, held_out).abs().median() + 1e-7

            # Evaluate: fit the network to the linear equation of those policies.
            loss = yield from self._evaluate(pool, system, knee)

            row = self._measure(policies, pool.points.rows(held), held_out, weight)
            self._coverage = partial(Coverage.around, self.equation, *pool.points[:2])
            del pool, system, held_out  # before the next ones are made
            clock.end_iteration()
            row = {"iteration": clock.iteration, "step": clock.step, "loss": loss, **row}
            yield Progress(clock.step, clock.fraction, row)

    def extend(self, factor: float = 1.0) -> None:
        """Add a further schedule, `factor` times as long as the last."""
        self.clock.extend(factor)
        long = not self.clock.counted and self.clock.budget >= WORTH_COMPILING
        if long and self.settings.compile == "auto" and not self.plan.compiled:
            self.plan, self._step = replace(self.plan, compiled=True), None

    def state(self) -> dict[str, Any]:
        """Plain data from which `from_state` goes on exactly."""
        return {
            "plan": asdict(self.plan),
            "clock": self.clock.state(),
            **{
                name: getattr(self, name).cpu().clone()
                for name in ("optimizer_state", "frozen", "bases")
            },
        }

    @classmethod
    def from_state(
        cls,
        equation: Equation,
        settings: Settings,
        state: dict[str, Any],
        solution: dict[str, Any] | None,
    ) -> Self:
        assert solution is not None
        self = cls.__new__(cls)
        stored = NetworkSolution.from_state(equation, solution)
        self._set_up(equation, settings, Plan(**state["plan"]), stored.ansatz, stored.network)
        self.optimizer_state, self.frozen, self.bases = (
            state[name].to(equation.domain.lower, copy=True)
            for name in ("optimizer_state", "frozen", "bases")
        )
        self.clock, self._coverage = Clock(**state["clock"]), lambda: stored.coverage
        return self

    def _solution(self, flat: Tensor) -> NetworkSolution:
        layers = [layer.weights for layer in self.optimizer.unpack(flat)]
        return NetworkSolution(
            self.equation, self.settings.network, self.ansatz, self.network, layers, self._coverage
        )

    @property
    def _relaxation(self) -> float:
        robust = self.settings.schedule.loss == "robust"
        return relaxation(self.equation, self.clock.maturity) if robust else 0.0

    def _improve(self, policies: NetworkSolution) -> tuple[Pool, System]:
        equation, plan, schedule = self.equation, self.plan, self.settings.schedule
        generator = _generator(equation, self.settings.seed, self.clock.iteration)
        fidelity = float(np.interp(self.clock.done, POLISH, (0, 1)))
        n = plan.held_out + round(plan.points + fidelity * (plan.last_points - plan.points))
        if self.settings.sampler.kind == "uniform":
            scale = self.settings.sampler.box_scale
            points, calls = samplers.uniform(equation, policies.greedy, n, generator, scale), 1
        else:
            points = samplers.rollout(equation, policies.greedy, n, generator, fidelity)
            calls = samplers.path_steps(fidelity)
        points = samplers.shuffled(equation, points, n, generator)
        if self.clock.iteration == 0 and schedule.first_policies == "random":
            at = (points.t, points.x, *equation.random_actions(n, generator))
            points = points._replace(f=equation.drift(*at), c=equation.running_cost(*at))
        viscosity = added_viscosity(equation, self.clock.maturity)
        probes = plan.probes, plan.correction_probes
        pool = Pool(policies, points, viscosity, probes, schedule.loss == "robust", generator)
        system, _ = pool.system(policies, slice(None), pool.points, self._relaxation)
        assert system.jet.shape[2] == 2 + plan.probes  # compiled code does not check its shapes
        if self._step is None:
            self._step = self._prepare_step(system)
        self.clock.begin_iteration(self._nominal_seconds(n, calls, pool.corrected_rows))
        return pool, system

    def _nominal_seconds(self, points: int, calls: int, corrected_rows: int) -> float:
        plan, cost = self.plan, Cost.of(self.equation, self.network)
        step = cost.step(plan.batch, plan.probes, plan.compiled)
        if self.settings.method == "direct":
            step += cost.improvement(plan.batch, 1)
        pool = cost.improvement(points, calls) + cost.correction(points, corrected_rows)
        return pool + plan.steps * step

    def _prepare_step(self, system: System) -> Function:
        step = Step(self.network, self.optimizer, self.settings.schedule.loss == "robust")
        example = (
            self.optimizer_state,
            self.bases,
            *system.rows(slice(self.plan.batch)),
            self.optimizer_state[:2],
        )
        # A run counted in steps must not depend on what the cache happens to hold.
        use = self.plan.compiled or (self.clock.timed and self.settings.compile == "auto")
        with self.clock.paused():
            return accelerate(step, example, use, self.plan.compiled)

    def _evaluate(
        self, pool: Pool, system: System, knee: Tensor
    ) -> Generator[Progress, None, float]:
        """The rest of this iteration's steps. Returns the last one's loss."""
        plan, clock, schedule = self.plan, self.clock, self.settings.schedule
        assert self._step is not None
        random = np.random.default_rng([self.settings.seed, clock.iteration])
        offset = random.integers(plan.points)
        rates = [
            self.optimizer.rates(plan.learning_rate * factor, clock.step - clock.inner + i)
            for i, factor in enumerate(clock.decay() if schedule.decay else [1.0] * plan.steps)
        ]
        numbers = torch.stack([knee.new_tensor(rates), knee.expand(len(rates))], 1).unbind()
        due = time.monotonic() + YIELD_SECONDS
        while True:
            first = plan.held_out + (offset + clock.inner * plan.batch) % (
                len(system.jet) - plan.held_out - plan.batch + 1
            )
            rows = slice(first, first + plan.batch)
            batch = system.rows(rows)
            if self.settings.method == "direct":
                now, at = self.solution, pool.points.rows(rows)
                points = now.greedy(at.t, at.x, (at.g, at.dg))
                batch = pool.system(now, rows, points, self._relaxation)[0]
            self.optimizer_state, loss = self._step(
                self.optimizer_state, self.bases, *batch, numbers[clock.inner]
            )
            clock.tick()
            if clock.step % REFRESH_EVERY == 0 or clock.step < 5:
                self.optimizer.refresh(self.optimizer_state, self.bases)
            ended = clock.iteration_is_over
            if ended or time.monotonic() > due:
                self.optimizer_state = (
                    self.optimizer_state.clone()
                )  # a CUDA graph writes over its outputs
                if not self.optimizer_state.isfinite().all():
                    raise DivergedError(f"the weights stopped being finite by step {clock.step}")
                if ended:
                    return loss.item()
                yield Progress(clock.step, clock.fraction, None)
                due = time.monotonic() + YIELD_SECONDS

    def _residual(self, solution: NetworkSolution, system: System) -> Tensor:
        output = self.network.forward_jet(solution.layers, system.jet)[0]
        return residual_and_slopes(output, system.coefficients)[0]

    def _measure(
        self, before: NetworkSolution, points: CollocationPoints, system: System, weight: Tensor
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
    for _ in training.run(Budget(seconds)):
        pass
    return training.solution


def _generator(equation: Equation, *keys: int) -> torch.Generator:
    seed = np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0]
    return torch.Generator(equation.device).manual_seed(int(seed))
