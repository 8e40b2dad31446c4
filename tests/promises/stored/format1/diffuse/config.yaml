experiment: diffusion_digits
task: diffuse
seed: 0
epochs: 1
batch_size: 4
run_dir: /elsewhere/diffuse
device: auto
threads: null
precision: fp32
deterministic: false
profile: false
checkpoint:
  every: 1
eval:
  every: 1
schedule:
  name: cosine
  base_lr: 0.003
  warmup: 1
  horizon: 6
  max_iter: 6
  min_lr: 0.0
optimizer:
  name: adam
  weight_decay: 0.0
  clip_norm: 1.0
  b1: 0.9
  b2: 0.999
  eps: 1.0e-08
devices: null
ema: 0.995
data:
  name: folder
  size: 8
  channels: null
  normalize: null
  val_fraction: 0.25
  test_fraction: 0.0
  fold: null
  folds: null
  split_seed: 0
  path: /elsewhere/photos
  group: null
augment:
  flip: false
  turn: false
  shift: 0.0
  jitter: 0.0
  erase: 0.0
  zoom: 0.0
model:
  name: unet
  widths:
  - 8
  blocks: 1
  attention: []
noise:
  name: cosine
  steps: 20
  zero_terminal_snr: false
  betas: null
diffusion:
  prediction: v
  min_snr: null
  conditional: true
  label_dropout: null
sample:
  sampler: dpm_solver
  steps: 2
  spacing: trailing
  eta: 0.0
  guidance: 1.0
