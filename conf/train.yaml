# docs/config.md describes every key. train_defaults are those of RunConfig.
defaults:
  - train_defaults
  - _self_
  - problem: obstacle2d
  - network: auto
  - sampler: rollout
  - schedule: default
  - experiment: null
  # hji-train keeps its own log, in the run directory.
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

hydra:
  job:
    name: train
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_${problem.name}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
