"""Each schedule against its formula in float64. The first seven are Caffe's (sgd_solver.cpp)."""

import inspect

import numpy as np
import pytest
from scipy.special import expit

from holdover import schedules


def progress(t, p):
    return np.clip((t - p["warmup"]) / (p["max_iter"] - p["warmup"]), 0, 1)


def reached(t, p):
    return (t[:, None] >= np.array(p["stepvalues"])).sum(1)


def cosine(t, p):
    floor = p["min_lr"] / p["base_lr"]
    return floor + (1 - floor) * (1 + np.cos(np.pi * progress(t, p))) / 2


FRACTIONS_OF_BASE_LR = {
    "fixed": lambda t, p: np.ones(len(t)),
    "step": lambda t, p: p["gamma"] ** (t // p["stepsize"]),
    "exp": lambda t, p: p["gamma"] ** t,
    "inv": lambda t, p: (1 + p["gamma"] * t) ** -p["power"],
    "multistep": lambda t, p: p["gamma"] ** reached(t, p),
    "poly": lambda t, p: (1 - progress(t, p)) ** p["power"],
    "sigmoid": lambda t, p: expit(p["gamma"] * (t - p["stepsize"])),
    "cosine": cosine,
    "piecewise": lambda t, p: np.array([p["base_lr"], *p["rates"]])[reached(t, p)] / p["base_lr"],
}


def parameters(rng, name):
    """For a run of ten to a million updates, over which the rate decays but never rises."""
    length, base_lr = int(10 ** rng.uniform(1, 6)), 10 ** rng.uniform(-6, 0)
    pace = rng.uniform(0.1, 9) / length
    return {
        "base_lr": base_lr,
        "gamma": {"exp": 1 - pace, "inv": pace, "sigmoid": -pace}.get(name, rng.uniform(0.05, 1)),
        "power": rng.uniform(0.5, 3),
        "max_iter": length,
        "stepsize": int(rng.integers(1, length)),
        "stepvalues": sorted(rng.integers(length, size=3).tolist()),
        "rates": (base_lr * rng.random(3)).tolist(),
        "min_lr": base_lr * rng.random() * int(rng.integers(2)),
        "warmup": int(rng.integers(length) * rng.integers(2)),
    }


@pytest.mark.parametrize("name", schedules.__all__)
def test_a_schedule_follows_its_formula_and_stays_between_0_and_base_lr(name, cases):
    make = getattr(schedules, name)
    for rng in cases(20):
        p = parameters(rng, name)
        edges = [0, p["warmup"], p["max_iter"], p["stepsize"], 3 * p["stepsize"], *p["stepvalues"]]
        around = np.add.outer(edges, [-1, 0, 1]).clip(0).ravel()
        t = np.append(around, rng.integers(2 * p["max_iter"], size=40))
        ramp = np.minimum(t / p["warmup"], 1) if p["warmup"] else 1
        schedule = make(**{key: p[key] for key in inspect.signature(make).parameters})
        fractions = np.asarray(schedule(t.astype(np.int32)), float) / p["base_lr"]
        # float32 keeps few digits of 1 - t / max_iter near the end, and a root magnifies the loss.
        slack = 5e-5 if name == "poly" else 1e-6
        np.testing.assert_allclose(fractions, ramp * FRACTIONS_OF_BASE_LR[name](t, p), 2e-5, slack)
        assert ((fractions >= 0) & (fractions <= 1 + 1e-6)).all()
