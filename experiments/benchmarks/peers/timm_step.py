"""timm's training step, in eager float32: reads "MODEL SIDE STEPS", and answers with times."""

import json
import sys
import time
from collections.abc import Callable
from functools import cache

import timm
import torch

BATCH, CLASSES = 32, 10


@cache
def training_step(name: str, side: int) -> tuple[Callable[[], None], int]:
    """One update on a fixed batch, and the number of parameters."""
    size = {"img_size": side} if name.startswith("vit") else {}
    model = timm.create_model(name, num_classes=CLASSES, **size)
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.rand(BATCH, 3, side, side).to(memory_format=torch.channels_last)
    labels = torch.arange(BATCH) % CLASSES

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step, sum(parameter.numel() for parameter in model.parameters())


if __name__ == "__main__":
    for line in sys.stdin:
        name, side, steps = line.split()
        step, parameters = training_step(name, int(side))
        seconds = []
        for _ in range(int(steps)):
            start = time.perf_counter()
            step()
            seconds.append(time.perf_counter() - start)
        reply = {"seconds": seconds, "parameters": parameters, "version": torch.__version__}
        print(json.dumps(reply), flush=True)
