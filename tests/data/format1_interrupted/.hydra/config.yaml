problem:
  name: pubsub
  N: 2
  a: 1.0
  b: 1.0
  c: 0.5
  alpha: -2.0
  beta: 2.0
  r: 1.0
  theta: 0.7853981633974483
  sigma: 0.1
  publisher_weight: 1.0
  saturation: 2.4
  T: 0.5
method: pi
seed: 0
device: cpu
compile: never
network:
  kind: factored
  terminal: hard
  width: 4
  depth: 2
  scaled: true
sampler:
  kind: rollout
  points: 256
  box_scale: 1.0
schedule:
  iterations: 3
  steps: 10
  effort: 1.0
  batch: 64
  optimizer: soap
  learning_rate: null
  decay: true
  loss: robust
  first_policies: greedy
grid:
  tolerance: 0.0001
  effort: 1.0
  nodes: null
  snapshots: null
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
  estimate: false
  plots: false
check: false
resume: null
game: null
model: null
