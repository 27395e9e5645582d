"""The tuned numbers of λ-returns, for each kind of game without noise."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Returns:
    """For a sum of costs. The other kinds change some of these."""

    time: float = 0.1  # τ in R + (G − v)/τ, over the horizon
    fade: float = 1.0  # what is left of 1/τ after `ReturnsRecipe.fading`
    knee: float = 1.0  # where the robust loss turns from square to linear, in mean residuals
    steps: tuple[int, int] = (28, 44)  # of a path, while it explores and once it is faithful
    steps_per_radian: float = 0.0  # at least, by which the drift bends a path beyond the first
    restarts: float = 0.0  # how often in a horizon a path on a bound restarts
    kicks: float = 0.0  # how often in a horizon a path is pushed aside
    focus: float = 0.0  # of the starts are chosen where v is near zero and off its bound
    overshoot: float = 1.0  # the weight of passing the upper bound, where that is the value
    deep: float = 0.4  # of g's spread: near a shallower target, errors weigh more
    caution: float = 0.0  # late and near zero, flattering the control weighs this much more


@dataclass(frozen=True)
class Avoid(Returns):
    time: float = 0.25
    steps: tuple[int, int] = (24, 28)
    steps_per_radian: float = 14.0
    restarts: float = 12.0
    kicks: float = 1.5
    focus: float = 0.4
    overshoot: float = 0.2
    caution: float = 1.5


@dataclass(frozen=True)
class Reach(Returns):
    """Restarts are rare, as a path may move away from the target and come back."""

    time: float = 0.08
    steps: tuple[int, int] = (32, 64)
    steps_per_radian: float = 17.0
    restarts: float = 1.0
    kicks: float = 1.5
    focus: float = 0.4
    overshoot: float = 0.2
    caution: float = 0.5


@dataclass(frozen=True)
class ReachAvoid(Reach):
    knee: float = 3.0
    steps: tuple[int, int] = (44, 72)
    restarts: float = 0.0
    focus: float = 0.2
    overshoot: float = 1.0
    caution: float = 3.0


@dataclass(frozen=True)
class LargeReach(Returns):
    """With many states, a path is too small a sample to say much beside the residual."""

    time: float = 0.5
    knee: float = 3.0
    steps: tuple[int, int] = (24, 24)
    restarts: float = 1.0
    focus: float = 0.1


@dataclass(frozen=True)
class ConvexReach(Returns):
    """No shock can mislead the residual here, and it lacks the bias of an imperfect policy."""

    time: float = 0.2
    fade: float = 0.02
    knee: float = 3.0
    steps: tuple[int, int] = (24, 24)
    focus: float = 0.1


@dataclass(frozen=True)
class ReturnsRecipe:
    cost: Returns = field(default_factory=Returns)
    avoid: Avoid = field(default_factory=Avoid)
    reach: Reach = field(default_factory=Reach)
    reach_avoid: ReachAvoid = field(default_factory=ReachAvoid)
    large_reach: LargeReach = field(default_factory=LargeReach)
    convex_reach: ConvexReach = field(default_factory=ConvexReach)

    fading: tuple[float, float] = (0.1, 0.4)  # the part of the schedule in which 1/τ fades
    trace_decay: float = 0.9  # λ, but in a tube
    trace_time: float = 1.7  # how far ahead a tube's return reaches, dt/(1 − λ), over τ
    late_share: float = 0.5  # as `pinn.late_share`
    kick_size: float = 0.15  # the largest push in each state, in half-widths; the least is a tenth
    look_ahead: tuple[float, ...] = (0.05, 0.1, 0.17, 0.25, 0.35, 0.5, 0.7, 1.0)  # of the time left
    straight: float = 1.0  # a drift that turns by fewer radians in the horizon is looked along
