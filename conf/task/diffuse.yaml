# @package _global_
defaults:
  - _images
  - _self_

task: diffuse
ema: 0.995

diffusion:
  prediction: v        # epsilon, v or sample
  min_snr: null        # a gamma such as 5 weights each timestep's loss by min-SNR
  conditional: false   # on the class label
  label_dropout: null  # the share of labels hidden in training, for guidance; null: 0.1

sample:  # for the grid at each evaluation, and the defaults of `holdover sample`
  sampler: dpm_solver  # ddpm, ddim or dpm_solver
  steps: null          # null: all of noise.steps for ddpm, 50 for ddim, 20 for dpm_solver
  spacing: trailing    # leading, trailing or linspace
  eta: 0.0             # ddim's noise, from 0 to 1
  guidance: 1.0        # 1 is no guidance, and 0 ignores the label
