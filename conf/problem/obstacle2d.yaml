name: obstacle2d
delta: 0.1
lambda1: 0.1
lambda2: 100.0
lambda3: 10.0
epsilon: 0.3
sigma: 0.1
goal: [0.9, 0.9]
T: 1.0
