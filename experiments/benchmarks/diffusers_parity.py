"""Noise tables, deterministic trajectories and an imported UNet's output beside diffusers'.

    .venv/bin/python experiments/benchmarks/diffusers_parity.py .venv-peers/bin/python

A trajectory's error is the largest difference at any step, over that step's largest value where
that exceeds 1. DDIM is compared only where its steps are even: elsewhere diffusers steps to a
timestep that it does not visit.
"""

import argparse
import itertools
import json
from contextlib import closing
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness.commands import Peer
from harness.recording import record

from holdover.diffusion import NoiseSchedule, Process, ddim, dpm_solver, edm, euler, flow, heun
from holdover.diffusion.process import Preconditioned
from holdover.models.pretrained_unet import load_unet

KINDS = ("linear", "scaled_linear", "cosine", "sigmoid")
SAMPLERS = {"ddim": partial(ddim, clip=1), "dpm_solver": dpm_solver}
SPACINGS = {"ddim": ("leading", "trailing"), "dpm_solver": ("leading", "trailing", "linspace")}
# Each of diffusers' schedulers, with our sampler for it and the shift of its flow.
CONTINUOUS = [
    ("FlowMatchEulerDiscreteScheduler", euler, 1.0),
    ("FlowMatchEulerDiscreteScheduler", euler, 3.0),
    ("FlowMatchHeunDiscreteScheduler", heun, 1.0),
    ("EDMEulerScheduler", euler, None),
    ("EDMDPMSolverMultistepScheduler", dpm_solver, None),
]
UNET = "google/ddpm-cifar10-32"
START = np.random.default_rng(0).normal(size=(2, 8)).astype(np.float32)


def table_error(peer: Peer, kind: str, zero: bool) -> float:
    theirs = peer.ask(json.dumps({"kind": kind, "zero": zero}))
    ours = NoiseSchedule(kind, zero_terminal_snr=zero).tables()
    return max(abs(ours[name] - theirs[name]).max() for name in ours)


def trajectory_error(peer: Peer, sampler: str, kind: str, **how: object) -> float:
    case = {"sampler": sampler, "kind": kind, "zero": False, "x": START.tolist(), **how}
    theirs, path = np.array(peer.ask(json.dumps(case))), []

    def denoiser(x: jnp.ndarray, t: jnp.ndarray) -> jnp.ndarray:
        path.append(x)
        return jnp.tanh(x) * (t[:, None] + 1) / 1001

    levels = NoiseSchedule(kind).tables()["alphas_cumprod"]
    path.append(SAMPLERS[sampler](denoiser, levels, jnp.asarray(START), **how))
    return largest_error(path[1:], theirs)


def continuous_error(peer: Peer, scheduler: str, sampler: Any, shift: Any, steps: int) -> float:
    case = {"scheduler": scheduler, "steps": steps, "shift": shift, "x": START.tolist()}
    theirs, path = np.array(peer.ask(json.dumps(case))), []
    process = Process.of(partial(flow, shift=shift) if shift else edm)

    def denoiser(x: jnp.ndarray, t: jnp.ndarray) -> jnp.ndarray:
        x, t = (x, process.at(t).sigma) if shift else Preconditioned().inputs(x, process.at(t))
        path.append(x)
        return jnp.tanh(x) * jnp.cos(t)[:, None]

    how = {"prediction": "velocity" if shift else "edm", "steps": steps}
    how["spacing"] = "linspace" if shift in (None, 1) else "trailing"
    path.append(sampler(denoiser, process, jnp.asarray(START), **how))
    return largest_error(path, theirs)


def unet_errors(peer: Peer) -> list[float]:
    weights, t = load_unet(UNET), [0, 300, 999]
    x = np.random.default_rng(0).normal(size=(len(t), *weights.shape)).astype(np.float32)
    theirs = np.array(peer.ask(json.dumps({"unet": UNET, "x": x.tolist(), "t": t})))
    ours = jax.jit(weights.network.apply)({"params": weights.params}, x, np.array(t))
    return abs(ours - theirs).max((1, 2, 3)).tolist()


def largest_error(path: list[Any], theirs: np.ndarray) -> float:
    return (abs(np.array(path) - theirs).max((1, 2)) / abs(theirs).max((1, 2)).clip(1)).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has diffusers")
    python = parser.parse_args().python
    with closing(Peer(python, "diffusers_schedulers.py")) as peer:
        errors = {"tables": [table_error(peer, k, z) for k in KINDS for z in (False, True)]}
        for sampler, spacings in SPACINGS.items():
            cases = itertools.product(KINDS, ("epsilon", "v", "sample"), spacings, (10, 25))
            errors[sampler] = [
                trajectory_error(peer, sampler, kind, prediction=p, spacing=spacing, steps=steps)
                for kind, p, spacing, steps in cases
            ]
    with closing(Peer(python, "diffusers_continuous.py")) as peer:
        for scheduler, sampler, shift in CONTINUOUS:
            found = [continuous_error(peer, scheduler, sampler, shift, n) for n in (4, 10, 25)]
            errors.setdefault(scheduler, []).extend(found)
        errors[UNET] = unet_errors(peer)
    results = {
        n: {"cases": len(e), "largest_error": float(f"{max(e):.2g}")} for n, e in errors.items()
    }
    print(json.dumps(results, indent=2))
    record("diffusers_parity", results)
    if not all(error < 1e-4 for each in errors.values() for error in each):
        raise SystemExit("a case differs from diffusers by 1e-4 or more")


if __name__ == "__main__":
    main()
