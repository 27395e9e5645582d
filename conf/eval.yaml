# docs/evaluate.md describes every key. A key left out has the default in its dataclass.
defaults:
  - _self_

checkpoint: null
device: auto
seed: 0
