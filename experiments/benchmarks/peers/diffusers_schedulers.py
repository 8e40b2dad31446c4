"""diffusers' tables and trajectories. Each line of input is one case, as JSON."""

import json
import sys

import diffusers
import torch

NAMES = {"cosine": "squaredcos_cap_v2", "v": "v_prediction"}

for line in sys.stdin:
    case = json.loads(line)
    tables = diffusers.DDPMScheduler(
        beta_schedule=NAMES.get(case["kind"], case["kind"]), rescale_betas_zero_snr=case["zero"]
    )
    if "sampler" not in case:
        variances = [float(tables._get_variance(t)) for t in range(1000)]
        found = {"betas": tables.betas.tolist(), "alphas_cumprod": tables.alphas_cumprod.tolist()}
        print(json.dumps(found | {"posterior_variance": variances}), flush=True)
        continue
    settings = {
        "trained_betas": tables.betas.numpy(),
        "prediction_type": NAMES.get(case["prediction"], case["prediction"]),
        "timestep_spacing": case["spacing"],
    }
    if case["sampler"] == "ddim":
        scheduler = diffusers.DDIMScheduler(**settings)
    else:
        scheduler = diffusers.DPMSolverMultistepScheduler(**settings, lower_order_final=False)
    scheduler.set_timesteps(case["steps"])
    x, path = torch.tensor(case["x"]), []
    for t in scheduler.timesteps:
        x = scheduler.step(torch.tanh(x) * (t + 1) / 1001, t, x).prev_sample
        path.append(x.tolist())
    print(json.dumps(path), flush=True)
