name: resnet
# null: as the pretrained weights have it, or else what follows each key.
depth: null       # 18; or 34 or 50
width: null       # 64 channels in the first stage
stem: null        # small below 64 pixels, else full
pretrained: null  # a hub id such as timm/resnet18.a1_in1k, or a safetensors file
freeze: false     # true: train only the head; or freeze up to stem, layer1, layer2 or layer3
