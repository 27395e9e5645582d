kind: auto
terminal: hard
