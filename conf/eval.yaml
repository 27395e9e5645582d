# For --info and shell completion. docs/evaluate.md describes every key; EvalConfig has the defaults.
defaults:
  - eval_defaults
  - _self_
