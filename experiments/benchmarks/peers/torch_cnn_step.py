"""PyTorch's side of cnn_step_speed.py: reads "MODEL LAYOUT STEPS" lines, and answers with times."""

import json
import sys
import time
from collections.abc import Callable
from functools import cache

import torch
from torch import nn

BATCH, SIDE, CLASSES = 64, 28, 10
LAYOUTS = {"channels_last": torch.channels_last, "default": torch.contiguous_format}


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(inplace=True), nn.Linear(500, CLASSES)),
    )


def convnet() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in (1, 32), (32, 32), (32, 64), (64, 64):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)]
        layers += [nn.MaxPool2d(2)] if inputs == outputs else []
        layers += [nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(7 * 7 * 64, CLASSES))


@cache
def training_step(name: str, layout: str) -> tuple[Callable[[], None], int]:
    """One update on a fixed batch, and the number of parameters."""
    model = {"lenet": lenet, "convnet": convnet}[name]().to(memory_format=LAYOUTS[layout])
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, nesterov=True, fused=True)
    images = torch.rand(BATCH, 1, SIDE, SIDE).to(memory_format=LAYOUTS[layout])
    labels = torch.arange(BATCH) % CLASSES

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step, sum(parameter.numel() for parameter in model.parameters())


def main() -> None:
    for line in sys.stdin:
        name, layout, steps = line.split()
        step, parameters = training_step(name, layout)
        seconds = []
        for _ in range(int(steps)):
            start = time.perf_counter()
            step()
            seconds.append(time.perf_counter() - start)
        reply = {"seconds": seconds, "parameters": parameters, "version": torch.__version__}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
