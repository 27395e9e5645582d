kind: mlp
terminal: hard
