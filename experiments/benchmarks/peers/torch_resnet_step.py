"""PyTorch's side of on_device.py: reads "DEVICE BATCH SIDE" lines, and answers with times."""

import json
import sys
import time

import torch
import torchvision

STEPS, CLASSES = 12, 10


def step_times(device: str, batch: int, side: int) -> list[float]:
    # JAX rounds float32 factors to TF32 on a recent card, and tunes its convolutions.
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    torch.backends.cudnn.benchmark = True
    place = {"device": device, "memory_format": torch.channels_last}
    model = torchvision.models.resnet18(num_classes=CLASSES).to(**place)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.rand(batch, 3, side, side).to(**place)
    labels, seconds = torch.arange(batch, device=device) % CLASSES, []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds


if __name__ == "__main__":
    for line in sys.stdin:
        device, batch, side = line.split()
        print(json.dumps(step_times(device, int(batch), int(side))), flush=True)
