# Every other problem.* key goes to your class's constructor.
name: custom
file: null # game.py, or game.py:Name
