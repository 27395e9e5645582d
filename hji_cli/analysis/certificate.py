"""The least margin above which few starts fail, by exact binomial (Clopper-Pearson) tests."""

import math

import torch
from torch import Tensor

# Fixed-sequence testing walks down the margins from each of these places, given as the share of
# the margins below them. Each walk has an equal part of the error probability.
ENTRIES = 0.01, 0.05, 0.2, 0.5
SURPLUS = 1.3  # a sample this much over the least lets the first three walks begin


def binomial_cdf(k: Tensor, n: Tensor, p: float) -> Tensor:
    """P(at most k failures in n trials), for counts (m,), in float64."""
    j = torch.arange(int(k.max()) + 1, dtype=torch.float64, device=k.device)
    n = n.double()[:, None]
    choose = (n + 1).lgamma() - (j + 1).lgamma() - (n - j + 1).lgamma()
    terms = choose + j * math.log(p) + (n - j) * math.log1p(-p)
    return terms.where(j <= k[:, None], -math.inf).logsumexp(1).exp()


def starts_needed(risk: float, alpha: float) -> int:
    """The size of a sample that certifies `risk` if nearly none of it fails."""
    return math.ceil(SURPLUS * math.log(alpha / len(ENTRIES)) / math.log1p(-risk))


def risk_within_reach(starts: int, alpha: float) -> float:
    """The inverse of `starts_needed`, rounded up to two digits."""
    risk = -math.expm1(SURPLUS * math.log(alpha / len(ENTRIES)) / starts)
    digits = 1 - math.floor(math.log10(risk))
    return math.ceil(risk * 10**digits) / 10**digits


def failures_allowed(n: int, risk: float, alpha: float) -> int:
    """The most failures among n starts with which a margin passes its test."""
    counts = torch.arange(math.ceil(risk * n))
    return int((binomial_cdf(counts, torch.tensor([n]), risk) <= alpha / len(ENTRIES)).sum()) - 1


def least_lead(leads: Tensor, failed: Tensor, rate: float, spare: int = 0) -> float:
    """The least lead ≥ 0 above which a sample has `rate` of failures at most, and `spare` more."""
    cuts = torch.cat([leads.new_zeros(1), leads[failed & (leads > 0)]])
    above, failures = (_count_above(part, cuts) for part in (leads, leads[failed]))
    return cuts[failures <= max(rate, 0) * above + spare].min().item()


def least_margin(
    margins: Tensor, leads: Tensor, failed: Tensor, risk: float, alpha: float
) -> float:
    """The least of the ascending `margins` (m,) that the sample certifies; inf if none.

    The sample is `leads` (n,) and `failed` (n,), drawn independently of the margins. Except with
    probability `alpha`, at most `risk` of all starts whose lead is over the answer fail.
    """
    above, failures = (_count_above(part, margins) for part in (leads, leads[failed]))
    hopeful = failures < risk * above
    p_values = binomial_cdf(failures * hopeful, above, risk)
    passed = (hopeful & (p_values <= alpha / len(ENTRIES))).tolist()
    least = math.inf
    for entry in ENTRIES:
        index = int(entry * len(margins))
        while index >= 0 and passed[index]:
            least, index = min(least, margins[index].item()), index - 1
    return least


def _count_above(leads: Tensor, margins: Tensor) -> Tensor:
    return len(leads) - torch.searchsorted(leads.sort().values, margins, right=True)
