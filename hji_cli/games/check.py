"""Check a game before it is solved."""

from hji_cli.games.equation import Equation
from hji_cli.games.game import Game


def check_game(game: Game) -> list[str]:
    """Notes on the game, or an InputError that names the method at fault and the remedy."""
    return [f"minimax: {Equation(game).minimax_report}"]
