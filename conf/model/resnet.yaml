defaults:
  - _tunable
  - _self_

name: resnet
# null: as the first weights have it, or else what follows each key.
depth: null  # 18, 34 or 50; null: 18
width: null  # channels in the first stage; null: 64
stem: null   # small or full; null: small below 64 pixels
