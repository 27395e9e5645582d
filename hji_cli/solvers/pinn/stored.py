"""The keys under which a checkpoint holds a network and its training.

Changing one needs a migration. The classes that are filled from them may change freely, as long
as they keep a field for each.
"""

from typing import Any

SCALES = "centre", "radius", "g_mean", "g_spread", "rate", "layer"
FEATURES = "own", "look_ahead", "mean", "spread", "derived"
ANSATZ = "terminal", "blocks", "reads_g", "waves"
NETWORK_SETTINGS = "kind", "terminal", "width", "depth", "scaled"
COVERAGE = "normals", "lower", "upper"
PLAN = "batch", "steps", "points", "last_points", "learning_rate", "probes", "compiled"
SCHEDULE = (
    *("length", "counted", "steps", "warm", "trial"),
    *("first_step", "step", "iteration", "inner", "done"),
)
OPTIMIZER = "optimizer_state", "frozen", "bases"


def record(source: object, keys: tuple[str, ...]) -> dict[str, Any]:
    """Those attributes, with tensors copied to the CPU."""
    values = {key: getattr(source, key) for key in keys}
    return {k: v.to("cpu", copy=True) if hasattr(v, "device") else v for k, v in values.items()}
