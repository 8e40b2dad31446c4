experiment: images
task: regress
seed: 0
epochs: 1
batch_size: 4
run_dir: /elsewhere/regress
device: auto
threads: null
precision: fp32
matmul_precision: default
deterministic: false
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
  name: cosine
  base_lr: 0.001
  warmup: 1
  horizon: 6
  max_iter: 6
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
model:
  name: gru
  hidden: 4
  strips: 2
data:
  name: table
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
  names: null
  labels: /elsewhere/places.csv
  id_column: null
  label_column: null
  extension: null
  missing: null
  multilabel: null
  separator: null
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
loss:
  error: null
