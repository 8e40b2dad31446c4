defaults:
  - _tunable
  - _self_

name: convnext
# null: as the first weights have it, or else what follows each key.
depths: null   # the blocks of each stage; null: [2,2,6,2]
widths: null   # the channels of each stage; null: [40,80,160,320]
epsilon: null  # of the last layer norm; null: 1e-6
