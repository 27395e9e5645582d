"""An assessment's figures, the verdict that follows from them, and both in words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from hji_cli.analysis.safety import Safety
from hji_cli.analysis.samples import Error
from hji_cli.recipe.analysis import DEFAULT_RECIPE, AnalysisRecipe

Verdict = Literal["good", "rough", "bad"]
Evidence = Literal["residual", "play", "play over residual", "plans", "resolutions"]


EVIDENCE = {
    "residual": "the residual along fresh paths",
    "play": "simulated play",
    "play over residual": "simulated play, which contradicts the residual",
    "plans": "open-loop plans that beat the policy",
    "resolutions": "two resolutions of the grid",
}
LONGER = "train for longer (`schedule=precise` or `target_error`), or raise `network.width`"


class Finding(NamedTuple):
    verdict: Verdict
    advice: str


@dataclass(frozen=True)
class Assessment:
    evidence: Evidence
    errors: dict[float, Error]  # over the domain, by time. The first is at t = 0
    recipe: AnalysisRecipe = field(default=DEFAULT_RECIPE, repr=False)
    final_spread: float = 0.0  # the value's standard deviation at T
    largest: float = math.nan  # the largest absolute error found at t = 0
    worst: dict[str, float] = field(default_factory=dict)  # the state at which it was found
    residual: dict[str, float] = field(default_factory=dict)  # quantiles of |R|, on fresh points
    outside: float = 1.0  # the mean of |R| outside the trained region, over that inside
    left: float = 0.0  # the share of paths that left the trained region
    lost: float = 0.0  # the share that blew up
    starts: int = 0  # from which the error at t = 0 was measured; none for a grid
    plans: int = 0  # open-loop plans that were tried against the policy
    unresolved: tuple[str, ...] = ()  # parts of the model that the estimate cannot vouch for
    unbounded: str = ""  # with no end: from where the cost grows for ever, in words
    cause: str = ""  # what is to blame if the error is large, and what to do about it
    safety: Safety | None = None  # of a tube

    @property
    def estimated_error(self) -> float:
        return self.errors[0].relative

    @property
    def later(self) -> dict[float, float]:
        """The relative L2 error at the times after 0."""
        return {time: error.relative for time, error in self.errors.items() if time}

    @property
    def verdict(self) -> Verdict:
        return self._gravest.verdict

    @property
    def advice(self) -> str:
        return self._gravest.advice

    @property
    def _gravest(self) -> Finding:
        """Of equally grave findings the first, so that a cause comes before its symptoms."""
        good = Finding("good", f"For more digits, {self._more}.")
        findings = [good, *self._of_paths(), *self._of_safety(), *self._of_errors()]
        return max(findings, key=lambda finding: get_args(Verdict).index(finding.verdict))

    @property
    def _more(self) -> str:
        return LONGER if self.starts else "raise `grid.nodes`"

    def _explained(self, verdict: Verdict, symptom: str, otherwise: str = "") -> Finding:
        if self.cause:
            return Finding(verdict, f"{symptom}. {self.cause}. Or {self._more}.")
        return Finding(verdict, f"{symptom}: {self._more}{otherwise}.")

    def _of_paths(self) -> Iterator[Finding]:
        recipe = self.recipe
        if self.unbounded:
            yield Finding("bad", f"{self.unbounded}. If the value is finite there, {self._more}.")
        if self.lost > recipe.bad_lost:
            explosive = ". If the game's own drift can explode, saturate it or shorten the horizon"
            yield self._explained("bad", f"{self.lost:.0%} of the paths blow up", explosive)
        most = self.left > 0.5
        worse = 1 if most and self.estimated_error > recipe.bad_error else recipe.leaving_residual
        leaving = self.left > recipe.bad_leaving and self.outside > worse
        limit = recipe.leaving_error if most else recipe.rough_error
        if leaving and self.estimated_error > limit:
            yield Finding(
                "bad",
                f"{self.left:.0%} of the paths leave the trained region, so the value rests on "
                "states that were never solved for. Use `sampler=rollout` (or raise "
                "`sampler.box_scale`); if you did, train for longer."
                + f" {self.cause}."
                * bool(self.cause),
            )

    def _of_safety(self) -> Iterator[Finding]:
        """With noise even the exact controller fails at times, so only the margin counts."""
        safety, recipe = self.safety, self.recipe
        if safety is None:
            return
        if not safety.noisy and safety.false_rate > recipe.rough_false_rate:
            yield self._explained(
                "bad" if safety.false_rate > recipe.bad_false_rate else "rough",
                f"{safety.false_rate:.1%} of the starts that the value calls winning fail",
            )
        if safety.noisy and safety.false_rate > 0 and not safety.certified_share:
            yield Finding(
                "rough",
                "No margin can be certified. With noise a tube's value is an expected extreme, not "
                f"a chance of failure: accept a larger `risk`, or {self._more}.",
            )
        kept = safety.certified_share / (safety.called_share or math.nan)
        if not safety.noisy and safety.false_rate > 0 and kept < recipe.least_certified:
            symptom = f"Only {kept:.0%} of the starts that the value calls winning are certified"
            yield self._explained("rough", symptom)

    def _of_errors(self) -> Iterator[Finding]:
        recipe, error = self.recipe, self.estimated_error
        for clause in self.unresolved:
            yield Finding("rough", f"The error may be larger than it seems: {clause}.")
        if not error <= recipe.rough_error:
            is_safe = self.safety and self.safety.certified_share and not any(self._of_safety())
            bad = recipe.bad_tube_error if is_safe else recipe.bad_error
            grade: Verdict = "rough" if error <= bad else "bad"
            limit = recipe.rough_error if grade == "rough" else bad
            kink = ", or try another seed: a kink may be wrong" * self.evidence.startswith("play")
            yield self._explained(grade, f"The error is over {limit:.0%}", kink)
        # A value may be nearly flat at one time only because noise or the control has levelled it.
        widest = max(self.final_spread, *(each.spread for each in self.errors.values()))
        for time, each in self.errors.items():
            allowed = recipe.rough_later_spread if time else recipe.rough_own_spread
            own = max(allowed * each.spread, recipe.negligible_spread * widest)
            if not each.rms <= min(own, recipe.rough_spread * widest):
                when = f"t = {time:g}" + ", a later time," * bool(time)
                share = f"{each.over_spread:.0%} of" if each.over_spread < 1 else "more than"
                yield self._explained(
                    "rough" if each.over_spread <= 1 or time else "bad",
                    f"The error at {when} is {share} the value's spread over the domain",
                )
            elif time and each.relative > recipe.bad_error and each.rms > own / 10:
                symptom = f"The error is over {recipe.bad_error:.0%} at a later time, t = {time:g}"
                yield self._explained("rough", symptom)

    def summary(self) -> dict[str, Any]:
        """Plain data for JSON, with None for a figure that is not finite."""
        return {
            "estimated_error": _plain(self.estimated_error),
            "verdict": self.verdict,
            **({"safety": self.safety.summary()} if self.safety else {}),
            "estimate": {
                "evidence": self.evidence,
                "advice": self.advice,
                "later_times": {f"{t:g}": _plain(error) for t, error in self.later.items()},
                "over_spread": _plain(self.errors[0].over_spread),
                "largest_error": _plain(self.largest),
                "largest_at": self.worst,
                "residual": {name: _plain(size) for name, size in self.residual.items()},
                "residual_outside_over_inside": _plain(self.outside),
                "paths_left": self.left,
                "paths_lost": self.lost,
                "starts": self.starts,
                "plans": self.plans,
                "unresolved": list(self.unresolved),
            },
        }

    def lines(self) -> list[str]:
        """The first stands alone."""
        spread = f"{self.errors[0].over_spread:.1e} of the value's spread"
        lines = [
            f"Verdict: {self.verdict}. Estimated error {self.estimated_error:.1e} at t = 0 "
            f"({spread}), from {EVIDENCE[self.evidence]}."
        ]
        if later := self.later:
            time = max(later, key=later.__getitem__)
            lines.append(
                f"  Later: at most {later[time]:.1e}, at t = {time:g}, over {len(later)} times."
                + f" Paths that leave the trained region: {self.left:.1%}." * bool(self.starts)
            )
        if self.worst:
            state = [f"{name} = {value:.3g}" for name, value in self.worst.items()]
            where = ", ".join(state[:6] + ["…"] * (len(state) > 6))
            lines.append(f"  Largest absolute error found: {self.largest:.1e}, at {where}.")
        if self.residual:
            sizes = ", ".join(f"{name} {size:.1e}" for name, size in self.residual.items())
            lines.append(f"  Held-out residual: {sizes}.")
        starts = f"from {self.starts:,} starts and " if self.starts else ""
        lines.append(
            f"  Checked {starts}against "
            f"{self.plans:,} open-loop plans: what is rarer than those can go unseen."
        )
        return [*lines, f"  {self.advice}", *(self.safety.lines() if self.safety else [])]


def _plain(figure: float) -> float | None:
    return figure if math.isfinite(figure) else None
