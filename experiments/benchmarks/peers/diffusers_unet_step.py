"""Times diffusers' UNet2DModel. Each line of input is `train|sample LAYOUT STEPS`."""

import json
import sys
import timeit
from collections.abc import Callable
from functools import cache

import diffusers
import torch
from diffusers.training_utils import EMAModel


@cache
def prepared(job: str, layout: str) -> tuple[Callable[[], object], int]:
    form = torch.channels_last if layout == "channels_last" else torch.contiguous_format
    model = diffusers.UNet2DModel(
        in_channels=1,
        out_channels=1,
        block_out_channels=(16, 32, 64),
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        layers_per_block=1,
        norm_num_groups=8,
        attention_head_dim=32,
        num_class_embeds=11,
    ).to(memory_format=form)
    batch = 32 if job == "train" else 40
    images = torch.rand(batch, 1, 28, 28).to(memory_format=form)
    t, labels = torch.randint(1000, (batch,)), torch.arange(batch) % 10
    scheduler, average = diffusers.DDPMScheduler(), EMAModel(model.parameters(), foreach=True)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def train() -> None:
        noise = torch.randn_like(images)
        output = model(scheduler.add_noise(images, noise, t), t, labels).sample
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(output, scheduler.get_velocity(images, noise, t)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        average.step(model.parameters())

    sample = torch.inference_mode()(lambda: model(images, t, labels))
    return train if job == "train" else sample, sum(p.numel() for p in model.parameters())


for line in sys.stdin:
    job, layout, steps = line.split()
    step, parameters = prepared(job, layout)
    seconds = timeit.repeat(step, repeat=int(steps), number=1)
    version = f"{torch.__version__}, diffusers {diffusers.__version__}"
    print(
        json.dumps({"seconds": seconds, "parameters": parameters, "version": version}), flush=True
    )
