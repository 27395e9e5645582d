"""Two example tubes as DeepReach states them: without `features`, and without `project`."""

import sys
from pathlib import Path

from hji_cli import Game

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import quadrotor_tube
import three_cars


class ThreeCars(three_cars.ThreeCars):
    features = Game.features


class QuadrotorTube(quadrotor_tube.QuadrotorTube):
    project = Game.project
