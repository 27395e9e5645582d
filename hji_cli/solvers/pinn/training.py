"""Algorithm 2: policy iteration, with a network trained on each linear equation."""

import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import DivergedError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.finiteness import refuse_infinite_value
from hji_cli.solvers.pinn import stored
from hji_cli.solvers.pinn.ansatz import Ansatz
from hji_cli.solvers.pinn.blocks import with_kind
from hji_cli.solvers.pinn.collocation import Pool
from hji_cli.solvers.pinn.compiler import Function, accelerate, compile_ahead
from hji_cli.solvers.pinn.cost import Cost
from hji_cli.solvers.pinn.coverage import Coverage
from hji_cli.solvers.pinn.design import adopt, design
from hji_cli.solvers.pinn.network import Network
from hji_cli.solvers.pinn.plan import (
    Plan,
    make_plan,
    repays_compiling,
    schedule_length,
)
from hji_cli.solvers.pinn.prizes import find_prizes
from hji_cli.solvers.pinn.relaxation import relaxation
from hji_cli.solvers.pinn.return_kinds import returns_for
from hji_cli.solvers.pinn.sampler import Sampler
from hji_cli.solvers.pinn.schedule import Schedule
from hji_cli.solvers.pinn.soap import Soap
from hji_cli.solvers.pinn.solution import NetworkSolution
from hji_cli.solvers.pinn.step import GradientStep, System, residual_and_slopes
from hji_cli.solvers.pinn.viscosity import added_viscosity
from hji_cli.solvers.settings import Settings
from hji_cli.solvers.solver import Progress, Solver
from hji_cli.work import Work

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
        generator, like = _generator(equation, settings.seed), equation.domain.lower
        settings = with_kind(equation, settings, warm_start.settings if warm_start else None)
        if warm_start is None:
            ansatz, network = design(equation, settings, seconds, generator)
        else:
            ansatz, network = adopt(equation, warm_start)
        plan = make_plan(equation, settings, network, seconds)
        self._set_up(equation, settings, plan, ansatz, network)
        if warm_start is None:
            layers = network.initial_layers(generator, settings.network.scaled)
        else:
            layers = list(warm_start.layers)
        self.optimizer_state, self.bases = self.optimizer.start([w.to(like) for w in layers])
        self.frozen = self.optimizer_state  # the weights whose greedy policies are being evaluated
        iterations = settings.schedule.iterations
        self.schedule = Schedule(
            length=iterations or schedule_length(equation, settings, seconds),
            counted=iterations is not None,
            steps=plan.steps,
            warm=warm_start is not None,
        )
        self._coverage = partial(Coverage.around, equation, like[:0], like[None][:0])

    def _set_up(
        self, equation: Equation, settings: Settings, plan: Plan, ansatz: Ansatz, network: Network
    ) -> None:
        self.equation, self.settings, self.recipe = equation, settings, settings.recipe.pinn
        self.plan, self.ansatz, self.network = plan, ansatz, network
        self.optimizer = Soap(tuple(network.shapes), settings.schedule.optimizer == "soap")
        self._step: Function | None = None

    @property
    def step(self) -> int:
        return self.schedule.step

    @property
    def solution(self) -> NetworkSolution:
        return self._solution(self.optimizer_state)

    def run(self, budget: Budget | None = None) -> Iterator[Progress]:
        schedule = self.schedule
        schedule.follow(budget)
        while not schedule.finished:
            # Improve: freeze the greedy policies, and gather points where they lead.
            if schedule.inner == 0:
                self.frozen = self.optimizer_state
            policies = self._solution(self.frozen)
            pool, system = self._improve(policies)

            # Evaluate: fit the network to the linear equation of those policies.
            loss = yield from self._evaluate(pool, system, self._knee(policies, system))

            row = self._measure(policies, pool)
            self._coverage = partial(Coverage.around, self.equation, *pool.points[:2])
            del pool, system  # before the next ones are made
            schedule.end_iteration()
            if schedule.finished:
                refuse_infinite_value(self.solution)
            row = {"iteration": schedule.iteration, "step": schedule.step, "loss": loss, **row}
            yield Progress(schedule.step, schedule.fraction, row)

    def begin_with_trial(self) -> None:
        schedule, length = self.schedule, self.recipe.trial_share * self.schedule.length
        is_default = self.settings.schedule.effort == 1 and not (schedule.counted or schedule.warm)
        if is_default and length:
            self.plan = make_plan(self.equation, self.settings, self.network, length)
            self.schedule = replace(schedule, length=length, steps=self.plan.steps, trial=True)

    @property
    def on_trial(self) -> bool:
        return self.schedule.trial

    def go_on(self) -> None:
        equation, settings = self.equation, self.settings
        self.plan, self._step = make_plan(equation, settings, self.network, None), None
        length = (1 - self.recipe.trial_share) * schedule_length(equation, settings, None)
        self.schedule.restart(length, self.plan.steps)

    def extend(self, factor: float = 1.0) -> None:
        self.schedule.extend(factor)
        long = not self.schedule.counted and repays_compiling(self.schedule.length, self.recipe)
        if long and self.settings.compile == "auto" and not self.plan.compiled:
            self.plan, self._step = replace(self.plan, compiled=True), None

    def state(self) -> dict[str, Any]:
        return {
            "plan": stored.record(self.plan, stored.PLAN),
            "schedule": stored.record(self.schedule, stored.SCHEDULE),
            **stored.record(self, stored.OPTIMIZER),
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
        self, last = cls.__new__(cls), NetworkSolution.from_state(equation, solution)
        settings = with_kind(equation, settings, last.settings)
        self._set_up(equation, settings, Plan(**state["plan"]), last.ansatz, last.network)
        self.optimizer_state, self.frozen, self.bases = (
            state[name].to(equation.domain.lower, copy=True) for name in stored.OPTIMIZER
        )
        self.schedule, self._coverage = Schedule(**state["schedule"]), lambda: last.coverage
        return self

    def _solution(self, optimizer_state: Tensor) -> NetworkSolution:
        layers = self.optimizer.weights(optimizer_state)
        return NetworkSolution(
            self.equation, self.settings.network, self.ansatz, self.network, layers, self._coverage
        )

    def _improve(self, policies: NetworkSolution) -> tuple[Pool, System]:
        equation, plan, settings, schedule = self.equation, self.plan, self.settings, self.schedule
        generator = _generator(equation, settings.seed, schedule.iteration)
        paths = policies.greedy, self.ansatz.spec.scales.layer
        sampler = Sampler(equation, settings, plan.by_returns, schedule.done, generator, *paths)
        n = plan.held_out + round(plan.points + sampler.fidelity * (plan.last_points - plan.points))
        points, target, calls, stops, known = sampler.draw(policies, n, plan.held_out)
        if schedule.iteration == 0 and settings.schedule.first_policies == "random":
            a, b = equation.random_actions(n, generator)
            points = points._replace(a=a, b=b)
        viscosity = added_viscosity(equation, self.recipe, schedule.maturity)
        pool = Pool(
            policies,
            settings,
            points,
            target,
            viscosity,
            plan.probes,
            generator,
            stops,
            known,
            sampler.fidelity,
        )
        system, _ = pool.system(policies, slice(None), pool.points, self._relaxation)
        assert system.jet.shape[2] == 2 + plan.probes  # compiled code does not check its shapes
        if self._step is None:
            self._step = self._prepare_step(system)
        schedule.begin_iteration(self._nominal_seconds(policies, pool, calls))
        return pool, system

    @property
    def _relaxation(self) -> float:
        maturity = self.schedule.maturity
        return relaxation(self.equation, self.settings, self.plan.by_returns, maturity)

    def _knee(self, policies: NetworkSolution, system: System) -> Tensor:
        """Of the robust loss."""
        size = self._residual(policies, system.rows(slice(self.plan.held_out))).abs()
        # Many are 0 on a bound, or far from a prize.
        sparse = self.plan.by_returns or len(find_prizes(self.equation).x)
        typical = size.mean() if sparse else size.median()
        returns = self.settings.recipe.returns
        knee = (returns_for(self.equation, returns) if self.plan.by_returns else self.recipe).knee
        return knee * typical + 1e-7

    def _nominal_seconds(self, policies: NetworkSolution, pool: Pool, calls: int) -> float:
        plan, cost = self.plan, Cost.of(self.equation, self.network, self.ansatz)
        n, some = len(pool.target), pool.points.rows(slice(plan.held_out))
        policy = Work.of(lambda: policies.greedy(some.t, some.x).terms(self.equation), len(some.t))
        step = cost.step(plan.batch, plan.probes, plan.compiled)
        if self.settings.method == "direct":
            step += cost.improvement(plan.batch, 1, policy)
        improvement = cost.improvement(n, calls, policy) + cost.correction(n, pool.corrected_rows)
        return improvement + plan.steps * step

    def _prepare_step(self, system: System) -> Function:
        step = GradientStep(self.network, self.optimizer, self.settings.schedule.loss == "robust")
        state, timed = self.optimizer_state, self.schedule.timed
        example = state, self.bases, *system.rows(slice(self.plan.batch)), state[:2]
        if self.on_trial and self.settings.compile == "auto":  # meanwhile, build the full one's
            compile_ahead(step, example)
        # A run counted in steps must not depend on what the cache happens to hold.
        use = self.plan.compiled or (timed and self.settings.compile == "auto")
        return accelerate(step, example, use, self.plan.compiled, wait=self.may_wait and not timed)

    def _evaluate(
        self, pool: Pool, system: System, knee: Tensor
    ) -> Generator[Progress, None, float]:
        """The rest of this iteration's steps. Returns the last one's loss."""
        plan, schedule, optimizer = self.plan, self.schedule, self.optimizer
        assert self._step is not None
        offset = np.random.default_rng([self.settings.seed, schedule.iteration]).integers(
            plan.points
        )
        factors = (
            schedule.decay(self.recipe) if self.settings.schedule.decay else [1.0] * plan.steps
        )
        rates = [
            optimizer.rates(plan.learning_rate * factor, schedule.step - schedule.inner + i)
            for i, factor in enumerate(factors)
        ]
        numbers = torch.stack([knee.new_tensor(rates), knee.expand(len(rates))], 1).unbind()
        places = len(system.jet) - plan.held_out - plan.batch + 1  # where a batch can begin
        due = time.monotonic() + YIELD_SECONDS
        while True:
            first = plan.held_out + (offset + schedule.inner * plan.batch) % places
            rows = slice(first, first + plan.batch)
            batch = system.rows(rows)
            if self.settings.method == "direct":
                now, at = self.solution, pool.points.rows(rows)
                points = now.greedy(at.t, at.x, (at.g, at.dg))
                batch = pool.system(now, rows, points, self._relaxation)[0]
            state = self.optimizer_state
            state, loss = self._step(state, self.bases, *batch, numbers[schedule.inner])
            schedule.tick()
            if schedule.step % self.recipe.refresh_every == 0 or schedule.step < 5:
                optimizer.refresh(state, self.bases)
            ended = schedule.iteration_is_over
            reports = ended or time.monotonic() > due
            # A CUDA graph writes over its outputs.
            self.optimizer_state = state.clone() if reports else state
            if reports:
                if not state.isfinite().all():
                    raise DivergedError(f"the weights stopped being finite by step {schedule.step}")
                if ended:
                    return loss.item()
                yield Progress(schedule.step, schedule.fraction, None)
                due = time.monotonic() + YIELD_SECONDS

    def _residual(self, solution: NetworkSolution, system: System) -> Tensor:
        output = self.network.forward_jet(solution.layers, system.jet)[0]
        return residual_and_slopes(output, system.coefficients)[0]

    def _measure(self, before: NetworkSolution, pool: Pool) -> dict[str, float]:
        """Root mean squares over the held-out points."""
        rows, after = slice(self.plan.held_out), self.solution
        points = pool.points.rows(rows)
        system, weight = pool.system(before, rows, points)
        old, new = (solution.decide(points.t, points.x) for solution in (before, after))
        differences = {
            "residual": self._residual(after, system) / weight,
            "value_change": new.v - old.v,
            "policy_change": torch.cat([new.a - old.a, new.b - old.b], 1).norm(dim=1),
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
