"""What in a game makes it hard to solve, or hard to check, in words for the verdict's advice."""

import torch

from hji_cli.analysis.samples import Error
from hji_cli.analysis.time_scales import TimeScales
from hji_cli.problem.equation import Equation
from hji_cli.problem.irregularities import Irregularity


def unseen_by_paths(equation: Equation) -> tuple[str, ...]:
    """Features in x that a network can get wrong without any trace along sampled paths."""
    for each in _sharp_features(equation):
        if each.variable != "x" or each.method == "exit_set":
            continue
        if each.method == "diffusion" and each.kind == "jump":
            return (
                f"{each}, and paths step over the layer there that decides the value. If play "
                "stops there, say so with exit_set; otherwise smooth the jump",
            )
        if each.width < equation.recipe.narrow:
            return (f"{each}, which paths and the network can both pass over. {_remedy(equation)}",)
    return ()


def rounding_cause(equation: Equation, error: Error) -> str | None:
    """Whether the value's constant part leaves too few digits for its variation."""
    spacing = torch.finfo(equation.dtype).eps * error.size
    if spacing <= 1e-3 * error.spread or equation.float32_rounding <= 1e-4:
        return None
    return (
        f"The value is a large constant, about {error.size:.3g}, beside which "
        f"{str(equation.dtype).removeprefix('torch.')} cannot hold its variation. Take the "
        "constant out of the costs, and add it to the answer"
    )


def training_cause(equation: Equation, scales: TimeScales, fast: float) -> str | None:
    """The likeliest reason why a network is far off, other than too little training.

    A rate counts as `fast` once its product with the time that play lasts is over that.
    """
    if jumps := _sharp_features(equation):
        return f"{jumps[0]}, which a network resolves slowly. {_remedy(equation)}"
    if _jumps_at_exit(equation):
        return (
            "The exit cost differs from the terminal cost, so at T the value jumps at the exit, "
            "which a network resolves slowly. Use the answers only well before T"
        )
    own, closed, final = (
        r * scales.span for r in (scales.own_rate, scales.rate, scales.final_rate)
    )
    if own > fast:
        return (
            f"The drift is stiff: a state moves {own:.0f} times faster than play lasts. "
            "Replace that state by its equilibrium"
        )
    if equation.objective.has_running_cost and not equation.endless and max(closed, final) > fast:
        return (
            "The control is so strong for its cost, or the horizon so long, that the feedback acts "
            f"within 1/{max(closed, final):.0f} of the horizon. Shorten the horizon, or raise the "
            "control's cost"
        )
    return None


def _sharp_features(equation: Equation) -> list[Irregularity]:
    """Jumps and narrow features; of a tube's sets, only those on their edge."""

    def matters(each: Irregularity) -> bool:
        if each.variable == "t" or each.method not in ("target", "obstacle"):
            return True
        exact, generator = equation.exact, torch.Generator().manual_seed(0)
        reach = 4 * min(each.width, equation.recipe.narrow) * exact.domain.half_width
        x = reach.new_tensor(each.x) + reach * exact.domain.sample_unit(256, generator)
        is_inside = exact.call(each.method, x.new_full((len(x),), each.t), x) <= 0
        return bool(is_inside.any() and not is_inside.all())

    return [each for each in equation.irregularities if each.kind != "kink" and matters(each)]


def _jumps_at_exit(equation: Equation) -> bool:
    objective, domain = equation.objective, equation.domain
    if equation.endless or not objective.has_exit:
        return False
    generator = torch.Generator(equation.device).manual_seed(0)
    x = equation.project(domain.centre.lerp(domain.sample(4096, generator), 1.2))
    t = x.new_full((len(x),), equation.T)
    edge = objective.exit_level(t, x).abs().topk(16, largest=False).indices
    g = equation.terminal(x).nan_to_num(0.0, 0.0, 0.0)
    return bool((objective.exit_cost(t, x) - g)[edge].abs().mean() > 0.2 * g.std())


def _remedy(equation: Equation) -> str:
    return "Smooth or widen it" + ", or use `method=grid`" * (equation.d <= 4)
