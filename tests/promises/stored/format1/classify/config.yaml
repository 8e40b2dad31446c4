experiment: images
task: classify
seed: 0
epochs: 1
batch_size: 4
run_dir: /elsewhere/classify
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
ema: 0.9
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
  name: crnn
  hidden: 4
  strips: 2
loss:
  label_smoothing: 0.0
  class_weights: null
