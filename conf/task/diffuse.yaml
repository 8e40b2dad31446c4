# @package _global_
defaults:
  - _images
  - _self_

task: diffuse
ema: 0.995
loss: null  # {_target_: module.function} in place of the squared error

diffusion:
  prediction: null     # epsilon, sample, v, velocity or edm; null: velocity for flow, edm for edm, else v
  sigma_data: null     # the data's deviation, for the prediction edm; null: 0.5, or 1 for vectors
  times: null          # uniform, logit_normal or log_normal; null: log_normal for edm, else uniform
  min_snr: null        # a gamma such as 5 weights each sample's loss by min-SNR
  weight: null         # {_target_: module.function} gives each sample's weight from its level
  conditional: false   # on the class, the vector or the image that comes with each sample
  condition: null      # {_target_: module.function} makes a vector or an image of each sample instead
  label_dropout: null  # the share of conditions hidden in training, for guidance; null: 0.1

sample:  # for each evaluation, and the defaults of `holdover sample`
  sampler: dpm_solver  # dpm_solver, euler, heun, ddim or ddpm
  steps: null          # null: 20, but 18 for heun, 50 for ddim and every timestep for ddpm
  spacing: null        # trailing, linspace or leading; null: linspace for edm, else trailing
  eta: 0.0             # ddim's noise, from 0 to 1
  guidance: 1.0        # 1 is no guidance, and 0 ignores the condition

eval:
  samples: null  # how many are drawn and scored; null: from 40 to 1,000, by the data
