experiment: yolo_finetune
task: yolo
seed: 0
epochs: 1
batch_size: 4
run_dir: /elsewhere/yolo
device: auto
threads: null
precision: fp32
matmul_precision: default
deterministic: false
profile: false
init_from: /elsewhere/detector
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
  base_lr: 0.003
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
  name: darknet
  freeze: 0
  batch_stats: update
  anchors: null
data:
  name: boxes
  size: 8
  channels: 3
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
  stratify: all_boxes
augment:
  flip: true
  turn: false
  shift: 0.1
  jitter: 0.15
  erase: 0.0
  zoom: 0.15
  rotate: 0.0
  hue: 0.0
  mixup: 0.0
loss:
  iou_loss: ciou
  iou_thresh: 0.25
  ignore_thresh: 0.7
  rescore: true
  iou_normalizer: 2.0
  obj_normalizer: 1.0
  cls_normalizer: 0.5
