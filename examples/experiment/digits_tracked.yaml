# @package _global_
defaults:
  - digits
  - _self_

callbacks:
  - _target_: tracking.log_to_mlflow
    experiment: digits
