"""The examples of a diffusion model's parts, and of a flow policy."""

import re
from pathlib import Path

import numpy as np
import pytest
from harness.mixture import shares_by_mode

import holdover

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = ["experiment=diffusion_points", "model.width=32", "model.depth=1", "epochs=5"]


@pytest.mark.parametrize(
    "name", ["shifted_cosine", "midpoint", "pseudo_huber", "shortcut", "flow_policy"]
)
def test_an_example_imports_public_names_only(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    modules = set(re.findall(r"(?:from|import) (holdover\S*)", text))
    assert modules <= {"holdover", "holdover.diffusion", "holdover.layers"}
    assert set(re.findall(r"\bdiffusion\.(\w+)", text)) <= set(holdover.diffusion.__all__)


def test_a_schedule_a_loss_and_a_sampler_work_together():
    parts = "noise._target_=shifted_cosine.shifted_cosine", "loss._target_=pseudo_huber.loss"
    parts += ("sample.sampler._target_=midpoint.midpoint",)
    run = holdover.train(*SMALL, *parts, "sample.steps=2", config_dir=EXAMPLES)
    assert run.metrics.train_loss.iloc[-1] < run.metrics.squared_error.iloc[-1] ** 0.5
    exact = run.sample(50, sampler="heun", steps=200)
    own, euler = (abs(run.sample(50, sampler=s, steps=50) - exact).mean() for s in (None, "euler"))
    assert own < euler / 2


def test_the_shortcut_sampler_refuses_another_process(cli):
    line = cli("train", "-cd", EXAMPLES, "experiment=shortcut", "noise=edm").refusal()
    assert "needs noise=flow" in line


def test_a_flow_policy_follows_its_plan_to_the_end():
    short = "epochs=1", "rl={cycles_per_epoch:2,updates_per_cycle:2,random_steps:200}"
    short += "eval.episodes=1", "agent.hidden=[8]", "agent.flow_steps=2", "batch_size=8"
    run = holdover.train("experiment=flow_policy", *short, config_dir=EXAMPLES)
    first, memory = run.act(np.ones(3))
    one, other = (run.act(seen, memory=memory)[0] for seen in (np.ones(3), -np.ones(3)))
    assert one == other != first
    assert run.act(-np.ones(3))[0] != first


@pytest.mark.slow
def test_a_shortcut_model_finds_the_modes_in_one_step():
    """One step of plain flow matching gives the data's mean, which is near no mode."""
    run = holdover.train("experiment=shortcut", config_dir=EXAMPLES)
    assert shares_by_mode(run.sample(2000, steps=1)).sum() > 0.5


@pytest.mark.slow
def test_the_flow_policy_swings_the_pendulum_up():
    run = holdover.train("experiment=flow_policy", config_dir=EXAMPLES)
    assert run.metrics["return"].iloc[-1] > -600  # Random actions get about -1,200.
