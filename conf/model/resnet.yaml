name: resnet
# null: as the pretrained weights have it, or else what follows each key.
depth: null       # 18, 34 or 50; null: 18
width: null       # channels in the first stage; null: 64
stem: null        # small or full; null: small below 64 pixels
pretrained: null  # a hub id such as timm/resnet18.a1_in1k, or a safetensors file
freeze: false     # true: train only the head; or freeze up to stem, layer1, layer2 or layer3
