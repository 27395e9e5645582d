"""`make references`: rebuild the tables that ship, for all games or for those named."""

import sys
import time

from hji_cli.games.catalog import GameSpec, all_parameters, build_game
from hji_cli.references.table import SHIPPED
from hji_cli.references.terms import terms_of

EFFORTS = {"obstacle2d": 2.0, "pubsub": 12.0, "air3d": 5.0}


def rebuild(name: str) -> None:
    spec = GameSpec(name)
    for term in terms_of(build_game(spec), all_parameters(spec)):
        began, path = time.monotonic(), SHIPPED / term.spec.filename
        table = term.spec.compute(EFFORTS[name])
        table.save(path)
        for stale in set(SHIPPED.glob(f"{path.name.split('-')[0]}-*.npz")) - {path}:
            stale.unlink()
        print(
            f"{path.name}: root mean square error about {table.error:.1e}, "
            f"{path.stat().st_size / 1e3:.0f} kB, {time.monotonic() - began:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or EFFORTS:
        rebuild(name)
