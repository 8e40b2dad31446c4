# @package _global_
batch_size: 64
devices: null  # how many share each batch; null: as many of the machine's as divide it evenly
ema: null      # a decay such as 0.99: also keep a moving average of parameters and buffers

augment:
  flip: false  # left to right
  turn: false  # by quarter turns
  shift: 0.0   # by up to this share of each side
  zoom: 0.0    # in or out, by up to this share
  jitter: 0.0  # brightness and contrast, by up to this share
  erase: 0.0   # one patch, this share of each side
