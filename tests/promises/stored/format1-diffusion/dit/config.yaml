experiment: diffusion_digits
task: diffuse
seed: 0
epochs: 1
batch_size: 4
run_dir: null
device: auto
threads: null
precision: fp32
matmul_precision: default
deterministic: true
profile: false
init_from: null
init_checkpoint: last
best_by: null
early_stop: null
metrics: {}
callbacks: []
checkpoint:
  every: 1
  keep: 2
eval:
  every: 1
  samples: null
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
accumulate: 1
model:
  name: dit
  width: 8
  depth: 1
  heads: 2
  patch: 2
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
  split_version: 2
  unseen: false
  fit: stretch
  path: /elsewhere/photos
  group: null
  names: null
augment:
  flip: false
  turn: false
  shift: 0.0
  jitter: 0.0
  erase: 0.0
  zoom: 0.0
  rotate: 0.0
  hue: 0.0
  mixup: 0.0
  resized_crop: null
noise:
  name: edm
  sigma_min: null
  sigma_max: null
  rho: null
diffusion:
  prediction: null
  sigma_data: null
  times: null
  min_snr: null
  weight: null
  conditional: true
  condition: null
  label_dropout: null
sample:
  sampler: dpm_solver
  steps: 2
  spacing: null
  eta: 0.0
  guidance: 1.0
loss: null
