"""The two published games as a user would give them: the model, and no minimax."""

from hji_cli import Game
from hji_cli.games.obstacle2d import Obstacle2D
from hji_cli.games.pubsub import PubSub


class Obstacle(Obstacle2D):
    minimax = Game.minimax


class Subscribers(PubSub):
    minimax = Game.minimax

    def __init__(self, N: int = 1):
        super().__init__(N=N, publisher_weight=2)
