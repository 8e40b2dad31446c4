# @package _global_
batch_size: 64  # images in a batch
accumulate: 1   # batches in an update, which takes the mean of their gradients
devices: null   # how many share each batch; null: as many of the machine's as divide it evenly
ema: null       # a decay such as 0.99: also keep a moving average of parameters and buffers

augment:
  resized_crop: null  # such as 0.3: enlarge a random part that has at least this fraction of the area
  flip: false  # left to right
  turn: false  # by quarter turns
  rotate: 0.0  # by up to this many degrees either way; 180 allows any angle
  shift: 0.0   # by up to this fraction of each side
  zoom: 0.0    # in or out, by up to this fraction
  jitter: 0.0  # brightness and contrast, by up to this fraction
  hue: 0.0     # by up to this fraction of the colour wheel either way, at most 0.5
  erase: 0.0   # one patch, this fraction of each side
  mixup: 0.0   # alpha, such as 0.2: blend pairs of images and their losses by Beta(alpha, alpha)
