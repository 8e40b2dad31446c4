"""PyTorch's ResNet-18 step: reads "DEVICE,PRECISION,MODE LAYOUT STEPS", and answers with times."""

import json
import sys
import time
from collections.abc import Callable
from functools import cache

import torch
import torchvision

BATCH, SIDE, CLASSES = 32, 128, 10
LAYOUTS = {"channels_last": torch.channels_last, "default": torch.contiguous_format}


@cache
def training_step(name: str, layout: str) -> tuple[Callable[[], None], int]:
    """One finished update on a fixed batch, and the number of parameters."""
    device, precision, mode = name.replace("gpu", "cuda").split(",")
    place = {"device": device, "memory_format": LAYOUTS[layout]}
    model = torchvision.models.resnet18(num_classes=CLASSES).to(**place)
    # On a GPU this mode replays CUDA graphs, which is what a step this short gains most from.
    forward = torch.compile(model, mode="reduce-overhead") if mode == "compiled" else model
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.rand(BATCH, 3, SIDE, SIDE).to(**place)
    labels = torch.arange(BATCH, device=device) % CLASSES

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            loss = torch.nn.functional.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()
        torch.get_device_module(device).synchronize()

    return step, sum(parameter.numel() for parameter in model.parameters())


def main() -> None:
    # JAX rounds float32 factors to TF32 on a recent card, and tunes its convolutions.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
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
