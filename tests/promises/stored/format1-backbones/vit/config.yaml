experiment: images
task: classify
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
schedule:
  name: plateau
  base_lr: 0.001
  warmup: 1
  horizon: 3
  gamma: 0.1
  patience: 3
  min_lr: 0.0
optimizer:
  name: adamw
  weight_decay: 0.01
  clip_norm: null
  b1: 0.9
  b2: 0.999
  eps: 1.0e-08
devices: null
ema: null
accumulate: 2
model:
  name: vit
  pretrained: null
  freeze: false
  backbone_lr: null
  layer_decay: 0.5
  depth: 1
  width: 4
  heads: 1
  patch: 4
  grid: 3
  antialias: true
  layer_scale: false
  epsilon: 1.0e-06
data:
  name: folder
  size:
  - 8
  - 12
  channels: null
  normalize: null
  val_fraction: 0.25
  test_fraction: 0.0
  fold: null
  folds: null
  split_seed: 0
  split_version: 2
  unseen: false
  fit: letterbox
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
loss:
  label_smoothing: 0.0
  class_weights: null
