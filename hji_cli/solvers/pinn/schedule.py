"""How far a training has come, in work or in the budget's time, and the learning rate there."""

from dataclasses import dataclass

from hji_cli.recipe.pinn import PinnRecipe
from hji_cli.solvers.budget import Budget

LARGEST_SHARE = 1 / 8  # of a schedule whose length is left to us, for one policy iteration


@dataclass
class Schedule:
    length: float  # nominal seconds, or policy iterations if `counted`
    counted: bool
    steps: int  # in each policy iteration
    warm: bool = False  # whether the schedule began from trained weights
    trial: bool = False  # whether it is the short one that may make the full one needless
    first_step: int = 0  # at which it began
    step: int = 0
    iteration: int = 0
    inner: int = 0  # steps into this policy iteration
    done: float = 0.0  # the share of the schedule that was behind when this iteration began

    def __post_init__(self) -> None:
        self.follow(None)

    def follow(self, budget: Budget | None) -> None:
        """From now on, fit what is left into the budget's time, and use it all unless `counted`."""
        self._budget = budget if budget and budget.deadline is not None else None
        self._allowed, self._from = budget.left if budget else 0.0, self.done
        self._share = self._last_share = 0.0

    @property
    def timed(self) -> bool:
        return self._budget is not None

    @property
    def fraction(self) -> float:
        by_work = self.done + self._share * (self.inner / self.steps)
        if self._budget is None:
            return min(1.0, by_work)
        left = self._budget.left / self._allowed if self._allowed else 0.0
        return min(1.0, max(by_work, 1 - (1 - self._from) * left))

    @property
    def finished(self) -> bool:
        return self.done >= 1 - 1e-9

    @property
    def iteration_is_over(self) -> bool:
        return self.inner == self.steps or (self.timed and self.fraction >= 1)

    @property
    def maturity(self) -> float:
        """From 0 for untrained weights to 1 at the end of a schedule."""
        return 0.5 + self.done / 2 if self.warm else self.done

    def begin_iteration(self, nominal_seconds: float) -> None:
        if self.counted:
            share = 1 / self.length
        else:
            share = 0.0 if self.timed else min(LARGEST_SHARE, nominal_seconds / self.length)
        self._share = share if self.done + 1.5 * share < 1 else 1 - self.done

    def decay(self, recipe: PinnRecipe) -> list[float]:
        """The learning rate's factor at each step of this policy iteration."""
        share = max(self._share, self._last_share if self.timed else 0) / self.steps
        first = self.step - self.inner - self.first_step
        peak, factors = recipe.warm_start_rate if self.warm else 1, []
        for i in range(self.steps):
            done = self.done + share * i
            warm_up = max((first + i + 1) / recipe.warm_up_steps, 10 * done)
            factors.append(peak * min(1, warm_up) * min(1, max(0, 1 - done) / recipe.decay_share))
        return factors

    def tick(self) -> None:
        self.step += 1
        self.inner += 1

    def end_iteration(self) -> None:
        fraction = self.fraction
        self._last_share, self.done = fraction - self.done, fraction
        self.iteration, self.inner = self.iteration + 1, 0

    def extend(self, factor: float) -> None:
        self.length = max(1, round(factor * self.length)) if self.counted else factor * self.length
        self.first_step, self.done, self.warm, self.trial = self.step, 0.0, True, False

    def restart(self, length: float, steps: int) -> None:
        """The full schedule after a trial. It is so much longer that it runs as if from scratch."""
        self.length, self.steps = length, steps
        self.first_step, self.done, self.trial = self.step, 0.0, False
