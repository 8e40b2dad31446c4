"""`bench`, `profile=true`, and running out of memory. No test here judges a time."""

import gzip
import json
from dataclasses import fields
from pathlib import Path

import jax.numpy as jnp
import pytest

import holdover
from holdover.machine.bench import measure
from holdover.machine.bench.roofline import Roofline, describe
from holdover.tasks.reinforce.task import AgentTask


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(measure, "SECONDS", 0.005)
    monkeypatch.setattr(measure, "MAIN_MEMORY", 2**22)


def test_an_rl_update_is_counted_as_by_hand_whatever_the_replay_holds(cli, tiny):
    """XLA alone would count one update a cycle, and a gather as the whole replay."""
    settings = ("agent=ddpg", "agent.hidden=[64,64]", "batch_size=32", "replay.capacity=1e6")
    found = json.loads(cli("bench", *tiny, *settings, "--json").out)
    first, middle, last = 2 * 32 * 64, 2 * 32 * 64 * 64, 2 * 32 * 64  # `first` is for one input
    actor, critic = 3 * first + middle + last, 4 * first + middle + last
    targets = actor + critic
    critic_step = critic + critic + (middle + last)  # forward, weights' gradient, inputs'
    actor_step = 2 * actor + (middle + last) + 2 * critic
    assert found["written_flops"] == targets + critic_step + actor_step
    # XLA adds the elementwise work.
    assert found["flops"] == pytest.approx(found["written_flops"], rel=0.2)
    assert found["bytes"] < 4e6 < 40e6 < found["memory_bytes"]
    assert found["updates_per_call"] == 4
    assert not list(Path().iterdir())


def test_an_image_step_gets_every_figure_and_a_verdict(cli):
    printed = cli("bench", "experiment=digits", "model=lenet", "data.size=16").out
    figures = ("arithmetic", "memory traffic", "intensity", "share of roofline", "compile time")
    assert all(words in printed for words in (*figures, "host to device", "-bound."))
    assert "writes no files" in cli("bench", "run_dir=here").refusal()


@pytest.mark.parametrize(
    ("flops", "moved", "kernels", "bound", "share"),
    [
        (5e8, 1e6, 10, "compute", 0.5),
        (1e6, 8e7, 10, "memory", 0.8),
        (1e6, 1e5, 9e3, "dispatch", 1e-3),
    ],
)
def test_the_verdict_is_the_limit_that_takes_longest(flops, moved, kernels, bound, share):
    machine = {"flops_per_second": 1e11, "bytes_per_second": 1e10, "launch_time": 1e-6}
    step = {"step_time": 0.01, "call_time": 0, "flops": flops, "bytes": moved, "kernels": kernels}
    found = Roofline(**{field.name: 1 for field in fields(Roofline)} | machine | step)
    assert (found.bound, found.share) == (bound, pytest.approx(share))
    assert f"{bound.capitalize()}-bound" in describe(found)


def test_profile_writes_a_trace_and_changes_no_bit(tiny, assert_same_run):
    traced = holdover.train(*tiny, "profile=true")
    (trace,) = traced.path.glob("profile/**/perfetto_trace.json.gz")
    names = {
        event.get("name")
        for event in json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    }
    assert any("iteration" in str(name) for name in names)
    assert_same_run(traced.path, holdover.train(*tiny).path)


def test_running_out_of_memory_costs_one_line_of_advice(cli, tiny, monkeypatch):
    def too_large(*_):
        jnp.zeros((2**24, 2**24)).block_until_ready()

    monkeypatch.setattr(AgentTask, "advance", too_large)
    outcome = cli("train", *tiny)
    started, advice = outcome.err.splitlines()
    assert (outcome.code, started[:8]) == (1, "Training")
    assert "ran out of memory" in advice
    assert "lower batch_size" in advice
