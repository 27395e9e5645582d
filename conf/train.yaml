# docs/config.md describes every key. A key left out has the default in its dataclass.
defaults:
  - _self_
  - problem: obstacle2d
  - network: mlp
  - sampler: rollout
  - schedule: default
  - experiment: null
  - optional experiment/by_problem: ${experiment}_${problem}
  # hji-train keeps its own log, in the run directory.
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

method: pi
seed: 0
device: auto

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_${problem.name}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
  # .hydra/ is written by hji-train, once it knows that the directory is not another run's.
  output_subdir: null
