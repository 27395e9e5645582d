kind: factored
terminal: hard
