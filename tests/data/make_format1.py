"""Write format1.pt. Once format 1 is released, keep that file and add one for each new format."""

import tempfile
from contextlib import chdir
from pathlib import Path

from hji_cli.cli.train import main
from hji_cli.storage.checkpoint import read_checkpoint, write_checkpoint

RUN = """device=cpu compile=never network.width=4 network.depth=2 sampler.points=256
schedule.batch=64 schedule.iterations=2 schedule.steps=10 eval.plots=false eval.estimate=false
eval.points=points.csv hydra.run.dir=run"""

fixture = Path(__file__).absolute().with_name("format1.pt")
with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
    # The error on these points, kept in the summary, pins the values that the network gives.
    Path("points.csv").write_text("t,x0,x1,reference\n0,0.5,-0.5,1\n0.5,-1,1,1\n0.9,0,0,1\n")
    assert main(RUN.split()) == 0
    content = read_checkpoint(Path("run/checkpoints/last.pt"))
    content["config"]["eval"]["points"] = "points.csv"
    write_checkpoint(fixture, content)
