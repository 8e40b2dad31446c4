size: null           # pixels, or [height, width]; null: the median, at most 224
fit: stretch         # how a photo of another shape gets that size: stretch, letterbox or crop
channels: null       # 1 or 3; null: 3 if any image is in colour
normalize: null      # null: standardise each channel, except for diffusion; false: leave 0 to 1
val_fraction: null   # for validation; null: 0.1, unless the data brings its own set
test_fraction: null  # for testing; null: 0.1, unless the data brings its own set
fold: null           # from 0: this fold is the test set
folds: null          # how many folds there are; null: 5
split_seed: 0        # the only seed that the split depends on
split_version: 2     # 1: read and split as runs without this key did, to repeat one of them
unseen: false        # true: vouch that these are other patients, or new to a source without a record
