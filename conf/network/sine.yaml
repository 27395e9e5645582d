kind: sine
terminal: hard
