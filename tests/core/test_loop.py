"""The loop, driven by a task that only counts."""

import math
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.clock import Clock
from holdover.core.loop import fit
from holdover.core.plan import Goal, Plan
from holdover.core.signals import deferred_signals
from holdover.core.task import IterationLog, State
from holdover.errors import Diverged, Interrupted, RunError
from holdover.report.summary import summarize
from holdover.runs.folder import RunFolder
from holdover.runs.metrics import Metric

EVERY = {"eval_every": 1, "checkpoint_every": 1, "keep": 2}
EVERY |= {"best_by": (Metric("val_loss", False),)}


@dataclass
class Counter:
    losses: list[float]
    iterations_per_epoch = 2
    main_metrics = ("val_loss",)

    def init(self, seed):
        return State({"params": {"n": jnp.int32(0)}}, {"unused": jnp.zeros(1)})

    def advance(self, state, clock):
        n = state.model["params"]["n"] + 1
        totals = {"train_loss": (n * n, n), "never": (0, 0)}
        return state.replace(model={"params": {"n": n}}), IterationLog({"step": n}, totals)

    def evaluate(self, model, *, final):
        return {"val_loss": self.losses[model["params"]["n"] // 2 - 1]}


def fitted(tmp_path, losses, kind=Counter, **plan):
    task, folder = kind(losses), RunFolder(tmp_path)
    plan = Plan(seed=0, epochs=len(losses), **EVERY | plan)
    with folder.lock():
        folder.create({"epochs": plan.epochs}, {}, {"main_metrics": task.main_metrics})
        fit(task, task.init(0), Position(), plan=plan, folder=folder, clock=Clock())
    return folder


def epochs_kept(folder):
    return sorted(c.position().epochs for c in Checkpoints(folder.checkpoints).newest_first())


def test_the_last_two_checkpoints_and_the_best_are_kept(tmp_path):
    folder = fitted(tmp_path, [5, 1, 4, 3, 2, 6])
    assert epochs_kept(folder) == [2, 5, 6]
    assert Checkpoints(folder.checkpoints).find("best", ["model"]).read("model")["params"]["n"] == 4


def test_the_best_is_saved_even_where_no_checkpoint_is_due(tmp_path):
    assert epochs_kept(fitted(tmp_path, [5, 1, 4, 3, 2, 6, 7], checkpoint_every=3)) == [2, 6, 7]


def test_only_a_score_that_met_the_goal_is_kept_as_confirmed(tmp_path):
    def confirm(model, epoch, metric, value):
        return {2: {metric: 4}, 3: {metric: 7, "low": 4}, 4: {metric: 7, "low": 6}}[epoch]

    class Tested(Counter):
        def evaluate(self, model, *, final):
            return super().evaluate(model, final=final) | ({"test_loss": 3} if final else {})

    folder = fitted(tmp_path, [1, 5, 5, 5, 5], Tested, goal=Goal(5, ("val_loss",), confirm))
    assert [row.get("fresh_val_loss") for row in folder.rows()] == [None, 4, 7, 7]
    assert [row.get("test_loss") for row in folder.rows()] == [None, None, None, 3]
    saved = Checkpoints(folder.checkpoints).newest_first()
    assert [checkpoint.position().confirmed for checkpoint in saved] == [6, None, None]


def test_an_epochs_mean_is_weighted_by_its_counts(tmp_path):
    rows = fitted(tmp_path, [0, 0]).rows()
    assert [row["train_loss"] for row in rows] == pytest.approx([(1 + 4) / 3, (9 + 16) / 7])
    assert "never" not in rows[0]


class Reporting(Counter):
    """Its evaluations return the given results as they are."""

    main_metrics = ("return", "success_rate")

    def evaluate(self, model, *, final):
        return super().evaluate(model, final=final)["val_loss"]


def test_a_nan_loses_only_a_tie_and_the_summary_names_the_checkpoint_that_is_kept(tmp_path, capsys):
    scores = [(1, 0.9), (7, 0.1), (7, math.nan), (2, 0.5), (3, 0.5)]
    best_by = tuple(Metric(name, True) for name in Reporting.main_metrics)
    for top, best in (7, 2), (8, 3):
        scores[2] = (top, math.nan)
        results = [dict(zip(Reporting.main_metrics, pair, strict=True)) for pair in scores]
        folder = fitted(tmp_path / str(top), results, Reporting, best_by=best_by, keep=1)
        assert epochs_kept(folder) == [best, 5]
        kept = Checkpoints(folder.checkpoints).best_epoch()
        summarize(folder, None, next_command=None, trust=False, best=kept)
        said = capsys.readouterr().err
        assert f"return 3 (best {top}, in epoch {best})" in said
        assert "in epoch 1" not in said


@pytest.mark.parametrize(
    "results",
    [
        {"map": np.ones((4, 4))},
        {"map": jnp.ones(3)},
        {"map": np.ones((4, 4, 7), np.uint8)},
        {"map": "high"},
        0.5,
    ],
)
def test_a_result_that_is_neither_a_number_nor_a_picture_costs_one_line(results, tmp_path):
    with pytest.raises(RunError, match=r"^evaluate: (map must be one number|must return a dict)"):
        fitted(tmp_path, [results], Reporting)


@pytest.mark.parametrize(
    ("name", "weight", "diverged"),
    [("train_loss", 1.0, True), ("aux_loss", 1.0, False), ("q_mean", math.nan, True)],
)
def test_only_a_loss_or_a_model_that_is_not_finite_has_diverged(name, weight, diverged, tmp_path):
    class Faulty(Counter):
        def advance(self, state, clock):
            log = IterationLog({}, {"train_loss": (1, 1), name: (math.nan, 1)})
            return state.replace(model={"params": {"n": jnp.float32(weight)}}), log

    with pytest.raises(RunError, match=name) as raised:
        fitted(tmp_path, [0], Faulty)
    assert isinstance(raised.value, Diverged) == ("diverged" in str(raised.value)) == diverged


@pytest.mark.parametrize("place", ["advance", "evaluate", "callback"])
def test_code_that_exits_with_0_fails_the_run(place, tmp_path):
    def leave(*_, **__):
        sys.exit(0)

    kind = type("Leaving", (Counter,), {place: leave})
    with pytest.raises(RunError, match=r"called sys.exit\(0\) \(test_loop.py, line"):
        fitted(tmp_path, [0], kind, callbacks={"mine": leave})
    assert RunFolder(tmp_path).info()["status"] == "failed"


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_ends_a_hang(signum, tmp_path):
    survived = []

    class Hanging(Counter):
        def advance(self, state, clock):
            for count in 1, 2, 3:
                signal.raise_signal(signum)
                survived.append(count)
                time.sleep(0.1)

    with pytest.raises(Interrupted) as raised:
        fitted(tmp_path, [0], Hanging)
    assert (raised.value.signum, survived) == (signum, [1])


def test_a_sigterm_that_is_sent_twice_at_once_still_lets_the_run_save(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    with deferred_signals() as signals:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert signals[0] == signal.SIGTERM


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_another_process_got_first_is_no_repeat(signum):
    with deferred_signals() as signals:
        signals.append(signum)
        signal.raise_signal(signum)
    assert signals == [signum, signum]


def test_a_score_from_before_a_callback_changed_the_model_makes_no_best(tmp_path):
    def score(state, row):
        row["mine"] = 1 if row["epoch"] == 2 else 0

    def reset(state, row):
        return state.replace(model=jax.device_get(state.model)) if row["epoch"] == 2 else None

    plan = {"best_by": (Metric("mine", True),), "callbacks": {"score": score, "reset": reset}}
    assert Checkpoints(fitted(tmp_path, [0, 0, 0], **plan).checkpoints).best_epoch() == 3


def test_no_other_metric_than_the_chosen_one_stops_a_run_early(tmp_path):
    best_by = (Metric("mine", True), Metric("val_loss", False))
    assert (
        len(fitted(tmp_path, [1, 2, 3], best_by=best_by, is_chosen=True, early_stop=1).rows()) == 3
    )


def test_the_clock_books_nested_compilation_once_and_apart_from_work():
    @jax.jit
    def inner(x):
        time.sleep(0.2)  # runs while tracing
        return x + 1

    clock = Clock()
    with clock.measure("epoch_time"):
        jax.jit(lambda x: inner(x) * 2)(1.0).block_until_ready()
    times = clock.read()
    assert times["compile_time"] >= 0.2
    assert times["compile_time"] + times["epoch_time"] <= times["total_time"] + 0.01


def test_a_terminal_gets_a_bar_with_an_eta():
    code = (
        "from holdover.report.progress import progress_bar\n"
        "with progress_bar('training', 2) as move: move(1)"
    )
    reader, terminal = os.openpty()
    env = {"TERM": "xterm", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], stderr=terminal, env=env, check=True)
    shown = os.read(reader, 10_000).decode(errors="replace")
    os.close(reader), os.close(terminal)
    assert "50%" in shown
    assert "ETA" in shown
