"""diffusers' flow and EDM trajectories, and its UNet's output. A line of input is one case."""

import json
import sys

import diffusers
import torch

torch.set_grad_enabled(False)


def trajectory(scheduler: str, steps: int, shift: float | None, x: list) -> list:
    """What the model gets in each call, and then the samples."""
    is_flow = shift is not None
    solver = getattr(diffusers, scheduler)(**{"shift": shift} if is_flow else {})
    if is_flow and shift != 1:  # Without sigmas, as Flux passes them, it shifts the last one twice.
        solver.set_timesteps(sigmas=[1 - index / steps for index in range(steps)])
    else:
        solver.set_timesteps(steps)
    samples, path = torch.tensor(x) * (1 if is_flow else solver.init_noise_sigma), []
    for t in solver.timesteps:
        path.append(samples if is_flow else solver.scale_model_input(samples, t))
        output = torch.tanh(path[-1]) * torch.cos(t / 1000 if is_flow else t)
        samples = solver.step(output, t, samples).prev_sample
    return torch.stack([*path, samples]).tolist()


def unet_output(unet: str, x: list, t: list) -> list:
    model = diffusers.UNet2DModel.from_pretrained(unet)
    images = torch.tensor(x).permute(0, 3, 1, 2)
    return model(images, torch.tensor(t)).sample.permute(0, 2, 3, 1).tolist()


for line in sys.stdin:
    case = json.loads(line)
    print(json.dumps((unet_output if "unet" in case else trajectory)(**case)), flush=True)
