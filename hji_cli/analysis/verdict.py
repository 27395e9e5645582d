"""An assessment's figures, the verdict that follows from them, and both in words."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from hji_cli.analysis.safety import Safety
from hji_cli.analysis.score import Score

Verdict = Literal["good", "rough", "bad"]
Evidence = Literal["residual", "play", "play over residual", "resolutions"]

ROUGH, BAD = 1e-2, 3e-2  # relative errors
ROUGH_SPREAD, BAD_SPREAD = 0.25, 1.0  # at 1, a constant does as well
NEGLIGIBLE = 3e-4  # a relative error beside which the spread does not count
# In high dimension most paths stray a little, to no harm. It takes all three to be at fault.
LEAVING, OUTSIDE, LEAVING_ERROR = 0.1, 2.0, 3e-3

EVIDENCE = {
    "residual": "the residual along fresh paths",
    "play": "simulated play",
    "play over residual": "simulated play, which contradicts the residual",
    "resolutions": "two resolutions of the grid",
}
LONGER = "train for longer (schedule=precise or train.target_error), or raise network.width"


@dataclass(frozen=True)
class Assessment:
    """Errors are over the domain at t = 0. A grid gives only `error`'s two ratios."""

    evidence: Evidence
    error: Score
    later: dict[float, float] = field(default_factory=dict)  # relative L2, by time
    worst: dict[str, float] = field(default_factory=dict)  # the state where the error is largest
    residual: dict[str, float] = field(default_factory=dict)  # of |R|, on fresh points
    outside: float = 1.0  # the mean of |R| outside the trained region, over that inside
    left: float = 0.0  # the share of paths that left the trained region
    lost: float = 0.0  # the share that blew up
    safety: Safety | None = None  # of a tube

    @property
    def estimated_error(self) -> float:
        return self.error.relative

    @property
    def verdict(self) -> Verdict:
        return self._judgement[0]

    @property
    def advice(self) -> str:
        return self._judgement[1]

    @property
    def _judgement(self) -> tuple[Verdict, str]:
        """The first finding that applies, so that a cause comes before its symptoms."""
        error, spread = self.error.relative, self.error.over_spread
        more = "raise grid.nodes" if self.evidence == "resolutions" else LONGER
        by_size: Verdict = "rough" if error <= BAD else "bad"
        if self.lost > 0.01:
            return "bad", (
                f"{self.lost:.0%} of the paths blow up. If the game's own drift can explode, "
                f"saturate it or shorten the horizon; otherwise {more}."
            )
        if self.left > LEAVING and self.outside > OUTSIDE and error > LEAVING_ERROR:
            return "bad", (
                f"{self.left:.0%} of the paths leave the trained region, so the value rests on "
                "states that were never solved for. Use sampler=rollout (or raise "
                "sampler.box_scale); if you did, train for longer."
            )
        if self.evidence == "play over residual" and error > ROUGH:
            return by_size, (
                "The policies do not earn what the value says, though the residual is small: "
                "a kink is wrong. Train for longer or with another seed, and check with "
                "exploit=true."
            )
        if not error <= ROUGH:
            kinks = ", or try another seed: a kink may be wrong" * (self.evidence == "play")
            return (
                by_size,
                f"The error is over {ROUGH if error <= BAD else BAD:.0%}: {more}{kinks}.",
            )
        if spread > ROUGH_SPREAD and error > NEGLIGIBLE:
            return "bad" if spread > BAD_SPREAD else "rough", (
                f"The value is nearly constant, and its variation is poorly resolved: {more}."
            )
        if max(self.later.values(), default=0) > BAD:
            return "rough", f"The error is over {BAD:.0%} at a later time: {more}."
        return "good", f"For more digits, {more}."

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
                "over_spread": _plain(self.error.over_spread),
                "largest_error": _plain(self.error.largest),
                "largest_at": self.worst,
                "residual": {name: _plain(size) for name, size in self.residual.items()},
                "residual_outside_over_inside": _plain(self.outside),
                "paths_left": self.left,
                "paths_lost": self.lost,
            },
        }

    def lines(self) -> list[str]:
        """The first stands alone."""
        spread = f"{self.error.over_spread:.1e} of the value's spread"
        lines = [
            f"Verdict: {self.verdict}. Estimated error {self.estimated_error:.1e} at t = 0 "
            f"({spread}), from {EVIDENCE[self.evidence]}."
        ]
        if self.later:
            later = ", ".join(f"{error:.1e} at t = {t:g}" for t, error in self.later.items())
            state = [f"{name} = {value:.3g}" for name, value in self.worst.items()]
            where = ", ".join(state[:6] + ["…"] * (len(state) > 6))
            lines += [
                f"  Later: {later}. Paths that leave the trained region: {self.left:.1%}.",
                f"  Largest absolute error found: {self.error.largest:.1e}, at {where}.",
            ]
        if self.residual:
            sizes = ", ".join(f"{name} {size:.1e}" for name, size in self.residual.items())
            lines.append(f"  Held-out residual: {sizes}.")
        return [*lines, f"  {self.advice}", *(self.safety.lines() if self.safety else [])]


def _plain(figure: float) -> float | None:
    return figure if math.isfinite(figure) else None
