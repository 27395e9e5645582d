name: escape
d: 2
speed: 1.0
sigma: 1.0
