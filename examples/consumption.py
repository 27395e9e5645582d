"""Spend and invest a wealth that must stay above zero, for ever.

hji-train problem=custom problem.file=examples/consumption.py

Both actions are shares of the wealth, so drift and noise vanish at zero and no path reaches it.
"""

import math

from hji_cli import Box, Game


class Consumption(Game):
    def __init__(
        self,
        impatience: float = 0.1,
        rate: float = 0.03,
        premium: float = 0.02,
        volatility: float = 0.2,
    ):
        super().__init__(
            domain=Box([0.5], [5.0]),
            horizon=math.inf,
            discount=impatience,
            control=Box([0.01, 0.0], [1.0, 1.0]),  # the shares spent in a year, and held in stock
            state_names=["wealth"],
        )
        self.rate, self.premium, self.volatility = rate, premium, volatility

    def drift(self, t, x, a, b):
        spent, held = a.split(1, dim=1)
        return x * (self.rate + self.premium * held - spent)

    def diffusion(self, t, x, a, b):
        return (self.volatility * a[:, 1:] * x)[:, :, None]

    def running_cost(self, t, x, a, b):
        return -(a[:, 0] * x[:, 0]).log()  # minus the utility of spending

    def exact_value(self, t, x):
        """It is best to spend the share `impatience`, and to hold premium / volatility²."""
        held = min(max(self.premium / self.volatility**2, 0), 1)
        gain = self.rate + self.premium * held - (self.volatility * held) ** 2 / 2
        return -((self.discount * x[:, 0]).log() + gain / self.discount - 1) / self.discount
