kind: mixed
terminal: hard
