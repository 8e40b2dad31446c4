# @package _global_
defaults:
  - digits
  - _self_

metrics:
  ece:
    _target_: calibration.calibration_error
    higher_is_better: false
best_by: val_ece
early_stop: 3
