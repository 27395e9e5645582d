problem:
  name: custom
  file: slide.py
  push: 2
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
  estimate: true
  plots: false
check: false
resume: null
game: null
model:
  class: null
  fingerprint: a4c7256b23079df7f5852d05d4c722acfcb1ffed31cd639b326426a86bb0764e
