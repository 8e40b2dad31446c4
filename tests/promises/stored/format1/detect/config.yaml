experiment: wbc_detect
task: detect
seed: 0
epochs: 1
batch_size: 4
run_dir: /elsewhere/detect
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
ema: null
data:
  name: boxes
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
  extension: null
augment:
  flip: true
  turn: true
  shift: 0.15
  jitter: 0.1
  erase: 0.0
  zoom: 0.2
model:
  name: gru
  hidden: 4
  strips: 2
detection:
  side: 3
  num: 2
  softmax: true
  sqrt: true
  rescore: true
  object_scale: 1.0
  noobject_scale: 0.5
  class_scale: 1.0
  coord_scale: 5.0
