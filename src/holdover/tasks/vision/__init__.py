"""What the image tasks share: data, augmentation, backbones and the forward pass."""
