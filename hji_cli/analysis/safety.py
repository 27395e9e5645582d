"""How often a tube's controller fails, and the margin on the value above which it seldom does."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from hji_cli.analysis.attacks import ATTACKS, Attacker
from hji_cli.analysis.certificate import (
    failures_allowed,
    least_lead,
    least_margin,
    risk_within_reach,
    starts_needed,
)
from hji_cli.analysis.time_scales import TYPICAL, TimeScales
from hji_cli.errors import InputError
from hji_cli.recipe.analysis import DEFAULT_RECIPE, AnalysisRecipe
from hji_cli.solvers.solution import Solution

RISK, CONFIDENCE = 1e-3, 0.999999
LEAST_RISK = 1e-6  # it takes twenty million paths
ROUNDS = 2  # fresh samples that may be tested; they share the error probability
MARGINS = 1024  # candidates in a round
CENSUS = 2**17  # uniform states on which only the value is taken, at most


@dataclass(frozen=True)
class Safety:
    """Shares are of uniform starts in the domain at t = 0. A start fails if any attack wins.

    A start's lead is v in an avoid tube and −v in the others. Among the starts whose lead is over
    `margin`, at most `risk` fail, at that `confidence`.
    """

    kind: str  # of the tube
    false_rate: float  # the share that fail, among the starts called winning; NaN without any
    wins: float  # the share from which the control succeeds
    called_share: float  # the share that the value calls winning
    margin: float  # inf if nothing can be certified
    certified_share: float
    risk: float
    confidence: float
    risk_asked: float  # less than `risk` if the work allowed was too little for it
    starts: int  # fresh ones on which the margin was tested
    horizon: float
    control_period: float
    attacks: list[str]  # none without a disturbance
    noisy: bool
    growth: float  # the share that joins the tube over the last quarter of its horizon
    settled: bool  # whether the answers at t = 0 hold beyond the horizon

    def __getitem__(self, name: str) -> Any:
        """A field by its name, as in summary.json."""
        return vars(self)[name]

    def summary(self) -> dict[str, Any]:
        """Plain data for JSON, with None for a figure that is not finite."""
        return {
            name: None if isinstance(figure, float) and not math.isfinite(figure) else figure
            for name, figure in asdict(self).items()
        }

    @classmethod
    def from_summary(cls, summary: dict[str, Any]) -> Safety:
        absent: dict[str, Any] = {"margin": math.inf, "false_rate": math.nan, "growth": math.nan}
        return cls(**{k: absent[k] if v is None else v for k, v in summary.items()})

    def lines(self) -> list[str]:
        """The first stands alone."""
        bound = f"at most {self.risk:g} of the starts fail, at confidence {self.confidence}"
        level = f"v > {self.margin:.4g}" if self.kind == "avoid" else f"v < −{self.margin:.4g}"
        lines = [
            f"Safety: where {level}, {bound}. That is {self.certified_share:.1%} of the domain."
            if self.certified_share
            else f"Safety: nothing can be certified. No margin was found above which {bound}.",
            f"  The control wins from {self.wins:.1%} of the domain. The value calls "
            f"{self.called_share:.1%} winning"
            + (f", and {self.false_rate:.2%} of those fail." if self.false_rate >= 0 else "."),
        ]
        if self.risk > self.risk_asked:
            lines.append(
                f"  The work allowed was too little for a risk of {self.risk_asked:g}: "
                f"ask for `risk={self.risk_asked:g}` on the finished run."
            )
        opponents = "; ".join(ATTACKS[attack] for attack in self.attacks)
        lines.append(
            f"  This assumes uniform starts in the domain at t = 0, play until t = {self.horizon:g}"
            f", and a control that is renewed every {self.control_period:.3g}."
            + " The game's noise is included." * self.noisy
            + f" The opponent is the worst of: {opponents}." * bool(self.attacks)
        )
        if self.settled:
            return [*lines, "  The tube has stopped growing by t = 0, so t = 0 serves for ever."]
        reason = (
            f"The tube is still growing at t = 0 (by {self.growth:.2%} of the domain in the last "
            "quarter of its horizon)"
            if self.growth >= 0
            else "The game changes with time"
        )
        return [*lines, f"  {reason}: it is not safe to ask at t = 0 for ever."]


def certify(
    solution: Solution,
    risk: float | None = None,
    confidence: float = CONFIDENCE,
    seed: int = 0,
    recipe: AnalysisRecipe = DEFAULT_RECIPE,
) -> Safety:
    """A tube's safety report. A `risk` that is given gets whatever work it needs.

    Otherwise it is RISK, or the least that the recipe's `safety_limit` pays for.
    """
    equation, asked = solution.equation, RISK if risk is None else risk
    if not equation.is_tube:
        raise InputError("`risk` and `confidence` are for a game with a target or an obstacle")
    if not LEAST_RISK <= asked < 1:
        raise InputError(f"`risk` must be at least {LEAST_RISK:g} and less than 1, not {risk}")
    if not 0.5 <= confidence < 1:
        raise InputError(f"`confidence` must be at least 0.5 and less than 1, not {confidence}")
    # Training and the error estimate draw from other streams, so every start here is fresh.
    generator = torch.Generator(equation.device).manual_seed(seed + 2**21 + 1)
    alpha, seconds = (1 - confidence) / ROUNDS, recipe.safety_seconds
    attacker = Attacker(solution, equation.sample(TYPICAL, generator), generator)
    per_step = attacker.seconds_per_step * len(attacker.attacks)  # of a start, at most
    steps = recipe.safety_steps
    if 2 * starts_needed(asked, alpha) * steps * per_step > seconds:
        steps //= 2
    steps = TimeScales.of(solution, generator, recipe).steps(steps)

    # The value alone is taken on a large census, and the first of its states are played.
    census = equation.sample(_between(4096, seconds / 10 / per_step, CENSUS), generator)
    all_leads = _leads(solution, census)
    pilot = _between(256, max(seconds, recipe.safety_limit / 8) / 8 / per_step / steps, 8192)
    attacker.path_steps = 0
    leads, failed = all_leads[:pilot], attacker.failures(census[:pilot], steps)
    per_start = max(attacker.path_steps / len(leads), 1) * attacker.seconds_per_step
    wins, called_share = _share(~failed), _share(_called(solution, all_leads))
    false_rate = _share(failed[_called(solution, leads)])

    if risk is None:
        affordable = max(256, int(recipe.safety_limit / per_start))
        risk = max(asked, risk_within_reach(affordable, alpha))
    most = recipe.most_failures / risk / (1 if false_rate > 0 else 2)
    n = _between(starts_needed(risk, alpha), 0.7 * seconds / per_start, most)
    # Fresh starts are drawn only above a floor, below which the sample before leaves no hope.
    margin, starts, floor = math.inf, 0, least_lead(leads, failed, risk, spare=3)
    false_below = _share(failed & _called(solution, leads) & (leads <= floor))
    for _ in range(ROUNDS):
        margins, above = _candidate_margins(all_leads, floor), _share(all_leads > floor)
        if not len(x := _sample_above(solution, floor, n, above, generator)):
            break
        leads, failed = _leads(solution, x), attacker.failures(x, steps)
        if not starts:  # this sample is far larger than the pilot
            false_rate = min(1.0, (false_below + above * _share(failed)) / called_share)
        margin, starts = least_margin(margins, leads, failed, risk, alpha), starts + len(x)
        floor = max(floor, least_lead(leads, failed, 0.7 * failures_allowed(n, risk, alpha) / n))
        if margin < math.inf or (leads > floor).sum() * risk < 0.25:  # no sign of a safe part
            break

    growth, settled = _growth(solution, census, margin, recipe, generator)
    return Safety(
        kind=equation.objective.kind,
        false_rate=false_rate,
        wins=wins,
        called_share=called_share,
        margin=margin,
        certified_share=_share(all_leads > margin),
        risk=risk,
        confidence=confidence,
        risk_asked=asked,
        starts=starts,
        horizon=equation.T,
        control_period=equation.T / steps,
        attacks=attacker.attacks if equation.k else [],
        noisy=attacker.noisy,
        growth=growth,
        settled=settled,
    )


def _between(least: int, wanted: float, most: float) -> int:
    return max(least, int(min(wanted, most)))


def _share(chosen: Tensor) -> float:
    return chosen.double().mean().item()


def _leads(solution: Solution, x: Tensor, time: float = 0.0) -> Tensor:
    value = solution.value(x.new_full((len(x),), time), x)
    return solution.equation.objective.lead(value).nan_to_num(-math.inf)


def _called(solution: Solution, leads: Tensor) -> Tensor:
    objective = solution.equation.objective
    return objective.wins(objective.lead(leads))  # `lead` is its own inverse


def _candidate_margins(leads: Tensor, floor: float) -> Tensor:
    """The floor, and even quantiles of the leads above it."""
    above = leads[leads > floor].sort().values
    return torch.cat(
        [leads.new_tensor([floor]), above[:: math.ceil(len(above) / MARGINS) or 1][1:]]
    )


def _sample_above(
    solution: Solution, floor: float, n: int, share: float, generator: torch.Generator
) -> Tensor:
    """n uniform states among the `share` whose lead is over the floor; none if that is tiny."""
    equation, found = solution.equation, [solution.equation.sample(0)]
    while share >= 1e-3 and (missing := n - sum(map(len, found))) > 0:
        x = equation.sample(_between(1024, 1.1 * missing / share, CENSUS), generator)
        found.append(x[_leads(solution, x) > floor])
    return torch.cat(found)[:n]


def _growth(
    solution: Solution, x: Tensor, margin: float, recipe: AnalysisRecipe, generator: torch.Generator
) -> tuple[float, bool]:
    """`Safety.growth`, which is NaN if the game changes with time, and `Safety.settled`."""
    equation, few = solution.equation, x[:1024]
    if equation.endless:
        return 0.0, True
    actions, start = equation.random_actions(len(few), generator), few.new_zeros(len(few))
    later = torch.empty_like(start).uniform_(0, equation.T, generator=generator)
    now, then = (
        [
            equation.drift(t, few, *actions),
            equation.sigma(t, few, *actions),
            *equation.bounds(t, few),
        ]
        for t in (start, later)
    )
    pairs = zip(now, then, strict=True)
    if not all(a is None or b is None or a.allclose(b, equal_nan=True) for a, b in pairs):
        return math.nan, False
    leads = torch.stack([_leads(solution, x, share * equation.T) for share in (0, 0.25, 1)])
    levels = leads.new_tensor([0.0, margin])[:, None, None]  # the certified set's edge counts too
    full, shorter, first = (leads > levels).double().mean(2).T
    sign = 1 if equation.control_minimises else -1  # an avoid tube grows as its winners dwindle
    late, total = (sign * (full - shorter)).relu(), (sign * (full - first)).relu()
    return late.max().item(), bool((late <= recipe.settled_growth * total).all())
