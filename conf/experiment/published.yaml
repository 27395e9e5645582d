# @package _global_
# The paper's whole set-up. Overrides on the command line win over it.
defaults:
  - _self_
  - optional by_problem: published_${problem}
  - override /network: sine
  - override /sampler: uniform
  - override /schedule: published

network:
  width: 64
  depth: 4
  scaled: false
sampler:
  points: 4000
