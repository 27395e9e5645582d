"""The failures that users are told about in a line, without a traceback."""


class InputError(ValueError):
    """A key, a file or a game is wrong. The message names the cause and, if any, the remedy."""


class DivergedError(ArithmeticError):
    """A solver's numbers stopped being finite."""
