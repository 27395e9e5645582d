name: pubsub
N: 1
a: 1.0
b: 1.0
c: 0.5
alpha: -2.0
beta: 2.0
r: 1.0
theta: 0.7853981633974483 # π/4
sigma: 0.1
publisher_weight: 1.0
saturation: 2.4
T: 0.5
