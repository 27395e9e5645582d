problem:
  name: air3d
  evader_speed: 5.0
  pursuer_speed: 5.0
  evader_turn_rate: 1.0
  pursuer_turn_rate: 1.0
  radius: 5.0
  sigma: 0.0
  T: 2.8
method: pi
seed: 0
device: cpu
compile: never
network:
  kind: mlp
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
