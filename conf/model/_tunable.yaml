pretrained: null   # a hub id such as timm/resnet18.a1_in1k, or a safetensors file
freeze: false      # true: train only the head; or the last part to freeze, such as stem
backbone_lr: null  # one rate below the head, or {PART:RATE}; null: base_lr, or less if that is unsafe
layer_decay: null  # such as 0.8: each part's rate is that times the rate of the part above it
