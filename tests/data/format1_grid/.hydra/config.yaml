problem:
  name: obstacle2d
  delta: 0.1
  lambda1: 0.1
  lambda2: 100.0
  lambda3: 10.0
  epsilon: 0.3
  sigma: 0.1
  goal:
  - 0.9
  - 0.9
  T: 1.0
method: grid
seed: 0
device: cpu
compile: auto
network:
  kind: mlp
  terminal: hard
  width: null
  depth: null
  scaled: true
sampler:
  kind: rollout
  points: null
  box_scale: 1.0
schedule:
  iterations: null
  steps: null
  effort: 1.0
  batch: null
  optimizer: soap
  learning_rate: null
  decay: true
  loss: robust
  first_policies: greedy
grid:
  tolerance: 0.0001
  effort: 1.0
  nodes: 12
  snapshots: 4
  iterations: null
  symmetry: true
train:
  max_seconds: null
  target_error: null
  max_rounds: 6
  warm_start: null
  extend: null
  threads: 1
eval:
  points: null
  reference: false
  estimate: true
  plots: false
check: false
resume: null
game: null
model: null
