"""The published experiments with the default recipe. Run again, it picks up where it was.

python benchmarks/reproduce.py [key=value ...] [--parts table 11d ...] [--directory DIR]
"""

import argparse
import signal
import sys
from pathlib import Path

import numpy as np
import yaml

from hji_cli.cli.train import main as train

STRENGTHS = (0.1, 0.3, 0.5)
PAIRS = (1, 2)
PUBSUB = ["problem=pubsub", "problem.publisher_weight=2"]


def anisotropic_sigma(d: int, strength: float, seed: int = 0) -> np.ndarray:
    """0.1 I + S, (d, d), with S symmetric, zero on the diagonal and uniform in (0, strength)."""
    upper = np.triu(np.random.default_rng([seed, d]).uniform(0, strength, (d, d)), 1)
    return 0.1 * np.eye(d) + upper + upper.T


def anisotropic_problems(conf: Path) -> str:
    """Write a `problem` option for each size and strength, so that the table names them."""
    names = []
    (conf / "problem").mkdir(parents=True, exist_ok=True)
    for pairs in PAIRS:
        for strength in STRENGTHS:
            sigma = anisotropic_sigma(2 * pairs + 1, strength).round(6).tolist()
            option = {"defaults": ["pubsub", "_self_"], "N": pairs, "sigma": sigma}
            names.append(f"pubsub_{2 * pairs + 1}d_epsilon_{strength}")
            (conf / f"problem/{names[-1]}.yaml").write_text(yaml.safe_dump(option))
    return "problem=" + ",".join(names)


def sweeps(conf: Path) -> dict[str, list[str]]:
    return {
        "table": ["problem.N=1,2", *PUBSUB, "method=pi,direct", "seed=0,1,2,3,4"],
        "11d": ["problem.N=5", *PUBSUB, "method=pi,direct", "seed=0"],
        "anisotropic": [*PUBSUB, anisotropic_problems(conf), "seed=0", f"--config-dir={conf}"],
        "obstacle": ["problem=obstacle2d", "seed=0"],
    }


def main() -> int:
    parts = ["table", "11d", "anisotropic", "obstacle"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for every run; they win over the script's")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--directory", type=Path, default=Path("outputs/reproduce"))
    arguments = parser.parse_args()
    commands, worst = sweeps(arguments.directory / "conf"), 0
    for part in arguments.parts:
        where = f"hydra.sweep.dir={arguments.directory / part}"
        worst = max(worst, train(["-m", *commands[part], where, *arguments.overrides]))
        if worst >= 128 + signal.SIGINT:
            break
    return worst


if __name__ == "__main__":
    sys.exit(main())
