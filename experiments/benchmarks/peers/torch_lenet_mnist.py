"""PyTorch's side of lenet_mnist.py: the same job with a DataLoader, on images already in memory."""

import gzip
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_cnn_step import lenet

RATES = {0: 0.06, 200: 0.05, 600: 0.028, 800: 0.006, 1000: 0.001}


def read(name: str, header: int) -> torch.Tensor:
    data = gzip.decompress(Path(sys.argv[1], f"{name}-ubyte.gz").read_bytes())
    return torch.tensor(np.frombuffer(data, np.uint8, offset=header))


def dataset(side: str) -> TensorDataset:
    images = read(f"{side}-images-idx3", 16).reshape(-1, 1, 28, 28) / 255
    return TensorDataset(images, read(f"{side}-labels-idx1", 8).long())


model = lenet().to(memory_format=torch.channels_last)
kernels, biases = ([p for p in model.parameters() if (p.ndim > 1) == k] for k in (True, False))
for kernel in kernels:
    nn.init.xavier_normal_(kernel)
groups = [{"params": kernels, "weight_decay": 5e-4}, {"params": biases}]
optimizer = torch.optim.SGD(groups, RATES[0], momentum=0.9, nesterov=True, fused=True)
for step, (images, labels) in enumerate(DataLoader(dataset("train"), 54, shuffle=True)):
    for group in optimizer.param_groups:
        group["lr"] = RATES.get(step, group["lr"])
    optimizer.zero_grad()
    logits = model(images.to(memory_format=torch.channels_last))
    nn.functional.cross_entropy(logits, labels).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 2.0, foreach=True)
    optimizer.step()
with torch.inference_mode():
    right = sum((model(x).argmax(1) == y).sum() for x, y in DataLoader(dataset("t10k"), 54))
print(int(right) / 10_000)
