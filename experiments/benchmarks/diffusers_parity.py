"""Noise tables and deterministic sampler trajectories beside diffusers'.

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

import jax.numpy as jnp
import numpy as np
from harness.commands import Peer
from harness.recording import record

from holdover.diffusion import NoiseSchedule, ddim, dpm_solver

KINDS = ("linear", "scaled_linear", "cosine", "sigmoid")
SAMPLERS = {"ddim": partial(ddim, clip=1), "dpm_solver": dpm_solver}
SPACINGS = {"ddim": ("leading", "trailing"), "dpm_solver": ("leading", "trailing", "linspace")}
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
    return (abs(np.array(path[1:]) - theirs).max((1, 2)) / abs(theirs).max((1, 2)).clip(1)).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has diffusers")
    with closing(Peer(parser.parse_args().python, "diffusers_schedulers.py")) as peer:
        errors = {"tables": [table_error(peer, k, z) for k in KINDS for z in (False, True)]}
        for sampler, spacings in SPACINGS.items():
            cases = itertools.product(KINDS, ("epsilon", "v", "sample"), spacings, (10, 25))
            errors[sampler] = [
                trajectory_error(peer, sampler, kind, prediction=p, spacing=spacing, steps=steps)
                for kind, p, spacing, steps in cases
            ]
    results = {
        n: {"cases": len(e), "largest_error": float(f"{max(e):.2g}")} for n, e in errors.items()
    }
    print(json.dumps(results, indent=2))
    record("diffusers_parity", results)
    if not all(error < 1e-4 for each in errors.values() for error in each):
        raise SystemExit("a case differs from diffusers by 1e-4 or more")


if __name__ == "__main__":
    main()
