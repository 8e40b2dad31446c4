"""PyTorch's side of pretrained_parity.py: WEIGHTS.npz IMAGES.npy LOGITS.npy.

The network is torchvision's ResNet in evaluation mode, read off the names of the tensors.
"""

import sys

import numpy as np
import torch
from torch.nn import functional


def resnet(tensors: dict[str, torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    def conv_bn(x: torch.Tensor, conv: str, bn: str, stride: int) -> torch.Tensor:
        kernel = tensors[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        names = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(x, *(tensors[f"{bn}.{name}"] for name in names))

    x = functional.max_pool2d(conv_bn(x, "conv1", "bn1", 2).relu(), 3, stride=2, padding=1)
    for block in sorted({name[: len("layer1.0")] for name in tensors if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in tensors else (stride, 1)
        y = x
        for i, step in enumerate(strides, start=1):
            y = conv_bn(y.relu() if i > 1 else y, f"{block}.conv{i}", f"{block}.bn{i}", step)
        if f"{block}.downsample.0.weight" in tensors:
            x = conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return functional.linear(x.mean(dim=(2, 3)), tensors["fc.weight"], tensors["fc.bias"])


if __name__ == "__main__":
    weights, images, logits = sys.argv[1:]
    tensors = {name: torch.from_numpy(array) for name, array in np.load(weights).items()}
    np.save(logits, resnet(tensors, torch.from_numpy(np.load(images))).numpy())
