"""A user's game whose run is stored in format1_user. Its model must never change."""

from hji_cli import Box, Game


class Slide(Game):
    def __init__(self, push: float = 1.0):
        super().__init__(domain=Box([-1.0], [1.0]), horizon=1.0, control=Box([-1.0], [1.0]))
        self.push = push

    def drift(self, t, x, a, b):
        return self.push * a

    def diffusion(self, t, x):
        return 0.1

    def terminal_cost(self, x):
        return x[:, 0] ** 2
