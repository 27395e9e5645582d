import math

import numpy as np
import pytest
import torch
from made_games import HEADING, LINE, SQUARE, circle, made, squares

from hji_cli import Ball, Box, Finite, Game, InputError, Reals, Slice
from hji_cli.games.catalog import BUILT_IN
from hji_cli.games.check import check_game

ANGLE = {"domain": Box([-1, 0], [1, 2 * math.pi]), "periodic": [1], "state_names": ["y", "psi"]}


def bounded(sign_a, sign_b, size=1.0):
    return lambda t, x, p: (sign_a * size * p.sign(), sign_b * p.sign())


def overwriting(x):
    y = x.exp()
    y += 1
    return squares(y)


FAULTS = [
    (r"running_cost .*\(n,\).*not \(n, 1\): take", made(running_cost=lambda t, x, a, b: a[:, :1])),
    (r"running_cost .*not \(n, n\)", made(running_cost=lambda t, x, a, b: a[:, :1] * t)),
    (r"terminal_cost .*not \(\): sum over dim=1", made(terminal_cost=lambda x: x.sum())),
    (r"drift .*\(n, 2\).*not \(2, n\)", made(drift=lambda t, x, a, b: a.T)),
    ("terminal_cost .*one row.*squeeze", made(terminal_cost=lambda x: x[:, :1].squeeze())),
    ("drift .*add the `return`", made(drift=lambda t, x, a, b: None)),
    ("running_cost .*not float", made(running_cost=lambda t, x, a, b: 1.0)),
    ("target .*not torch.bool", made(target=lambda t, x: x[:, 0] > 0)),
    (r"diffusion .*not \(2,\).*diag_embed", made(diffusion=lambda t, x: torch.ones(2))),
    (r"diffusion .*not \(n, 2\)", made(diffusion=lambda t, x: x)),
    ("terminal_cost .*NumPy", made(terminal_cost=lambda x: np.sum(x.numpy() ** 2, 1))),
    (
        "test_game_check.py, line .*NumPy",
        made(terminal_cost=lambda x: torch.tensor(x.numpy()[:, 0])),
    ),
    ("terminal_cost cuts the gradient in x", made(terminal_cost=lambda x: squares(x.detach()))),
    ("obstacle cuts the gradient in x", made(obstacle=lambda t, x: x[:, 0] + x[:, 1].detach())),
    ("drift cuts the gradient in a", made(drift=lambda t, x, a, b: x + a.detach())),
    ("terminal_cost cannot be differentiated", made(terminal_cost=overwriting)),
    ("drift is NaN or infinite at t=0, x0=0, x1=0, a=", made(drift=lambda t, x, a, b: a / x)),
    (
        "terminal_cost is NaN .* y=-1, psi=",
        made(terminal_cost=lambda x: x[:, 0].sqrt(), options=ANGLE),
    ),
    ("terminal_cost is too large", made(terminal_cost=lambda x: (200 * x[:, 0]).exp())),
    (
        "terminal_cost has a NaN or infinite gradient at",
        made(terminal_cost=lambda x: torch.where(x[:, 0] > 0.5, x[:, 0].log(), 0)),
    ),
    ("terminal_cost mixes rows", made(terminal_cost=lambda x: x[:, 0] / x.norm())),
    ("drift mixes rows", made(drift=lambda t, x, a, b: a + x[0])),
    ("diffusion mixes rows", made(diffusion=lambda t, x: 1 + t[0])),
    ("drift gives other numbers", made(drift=lambda t, x, a, b: a + torch.randn_like(a))),
    ("drift changes x in place", made(drift=lambda t, x, a, b: x.add_(a))),
    ("terminal_cost is not periodic in psi", made(options=ANGLE)),
    ("drift is not periodic in psi", made(drift=lambda t, x, a, b: a + x, options=ANGLE)),
    ("unbounded: the control", made(Reals(2))),
    ("unbounded: the control", made(Reals(2), minimax=lambda t, x, p: (-p, p[:, :0]))),
    ("runing_cost .*did you mean running_cost", made(runing_cost=lambda t, x, a, b: t)),
    ("sigma .*did you mean diffusion", made(sigma=lambda t, x: 0.1)),
    ("no drift", made(drift=None)),
    ("no terminal_cost", made(terminal_cost=None)),
    (r"write `def terminal_cost\(self, x\)`", made(terminal_cost=lambda t, x: t)),
    ("tube.*remove terminal_cost", made(target=lambda t, x: t, terminal_cost=squares)),
    ("line .*many rows", made(drift=lambda t, x, a, b: a if x[:, 0] > 0 else -a)),
    ("line .*IndexError", made(drift=lambda t, x, a, b: a * x[:, 2])),
    ("minimax must return a pair", made(minimax=lambda t, x, p: -p.sign())),
    ("minimax gives an a outside", made(SQUARE, SQUARE, minimax=bounded(-1, 1, size=2))),
    ("minimax gives an a that is not optimal", made(SQUARE, SQUARE, minimax=bounded(1, 1))),
    ("minimax gives a b that is not optimal", made(SQUARE, SQUARE, minimax=bounded(1, -1))),
    (
        "minimax is NaN .*p=",
        made(Ball(2), minimax=lambda t, x, p: (-p / p.norm(dim=1, keepdim=True), p[:, :0])),
    ),
]


@pytest.mark.parametrize("message, game", FAULTS, ids=[message for message, _ in FAULTS])
def test_each_fault_is_named_in_one_line(message, game):
    with pytest.raises(InputError, match=message) as caught:
        check_game(game)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "message, options",
    [
        ("did you mean horizon", {"horizont": 1.0}),
        ("horizon must be positive", {"horizon": 0}),
        ("domain must be a Box", {"domain": [[-1, 1], [-1, 1]]}),
        ("domain is flat", {"domain": Box([0, 0], [1, 0])}),
        ("order must be", {"order": "cautious"}),
        ("state_names must be 2", {"state_names": ["x"]}),
        ("state_names must be 2", {"state_names": ["x", "t"]}),
        ("periodic must be at most 1", {"periodic": [2]}),
        ("blocks must be at most 1", {"blocks": [[0, 5]]}),
        ("two different directions", {"slices": [Slice(0, 0)]}),
        ("direction in slices must be a list of 2", {"slices": [Slice(0, [1, 1, 1])]}),
    ],
)
def test_a_wrong_declaration_is_refused(message, options):
    with pytest.raises(InputError, match=message):
        made(options=options)


SOUND = {
    "kinks": made(
        terminal_cost=lambda x: squares(x).sqrt() + x.abs().amax(1) + squares(x) ** 0.5,
        running_cost=lambda t, x, a, b: x.norm(dim=1),
    ),
    "an angle": made(
        LINE,
        drift=lambda t, x, a, b: torch.cat([x[:, 1:].sin(), a], 1),
        terminal_cost=lambda x: x[:, 0] ** 2 + ((x[:, 1] + math.pi) % math.tau - math.pi) ** 2,
        options=ANGLE,
    ),
    "state-dependent rectangular noise": made(diffusion=lambda t, x: (t[:, None] * x)[:, :, None]),
    "noise as lists": made(diffusion=lambda t, x: [[0.0], [0.1]]),
    "a table of gears": made(
        Finite([0, 1, 2]), drift=lambda t, x, a, b: torch.tensor([1.0, -2.0, 0.5])[a.long()] * x
    ),
    "a closed form that the search confirms": made(
        HEADING,
        drift=lambda t, x, a, b: circle(a[:, 0]),
        minimax=lambda t, x, p: (torch.atan2(-p[:, 1:], -p[:, :1]), p[:, :0]),
    ),
    "a constant terminal cost": made(terminal_cost=lambda x: torch.zeros(len(x))),
} | {name: kind() for name, kind in BUILT_IN.items()}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_game_passes_and_is_told_its_minimax(name):
    (note,) = check_game(SOUND[name])
    assert note.startswith("minimax: ")


def test_trouble_outside_the_domain_is_a_note():
    notes = check_game(made(drift=lambda t, x, a, b: a * (1.1 + x).sqrt()))
    assert "drift is NaN or infinite outside the domain" in notes[1]


def test_attributes_and_helpers_may_resemble_methods_but_not_hide_them():
    class Homing(Game):
        def __init__(self):
            super().__init__(domain=SQUARE, horizon=1, control=SQUARE)
            self.target = torch.ones(2)

        def obstacles(self, t, x):
            return squares(x)

        def drift(self, t, x, a, b):
            return a * self.obstacles(t, x)[:, None]

        def terminal_cost(self, x):
            return squares(x - self.target)

    game = Homing()
    assert check_game(game) == ["minimax: control: affine, in closed form"]
    game.diffusion = 0.1
    with pytest.raises(InputError, match="diffusion must be a method"):
        check_game(game)


def test_a_game_made_in_inference_mode_passes():
    with torch.inference_mode():
        game = BUILT_IN["lq"]()
    assert check_game(game)[0].startswith("minimax: ")
