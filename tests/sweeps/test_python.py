"""`holdover.sweep`, mostly on a task whose score is 6 * -0.09, plus what its `reward` returns."""

import json
import linecache
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import optax
import pytest

import holdover
from holdover import RunError, UserError
from holdover.sweeps.choices import Choices

WALKED = -0.54


def low():
    return 1.0


def high():
    return 5.0


@dataclass(frozen=True)
class Fixed:
    value: float

    def __call__(self):
        return self.value


@pytest.fixture
def sweep(own):
    return partial(holdover.sweep, "experiment=toy", "jitter=0.0", "run_dir=s", config_dir=own)


def rewards(found):
    return [run.metrics.score.iloc[-1] + 0.27 * run.epoch for run in found.runs]


def groups(found, **options):
    return list(found.compare(value="score", **options).table.group)


def test_a_list_holds_choices_and_each_run_gets_its_own(sweep, capsys):
    found = sweep("seed=0,1", reward=[low, high, None])
    names = ["reward=low", "reward=high", "reward=configured"]
    assert found.labels == [f"{name} seed={seed}" for name in names for seed in (0, 1)]
    assert rewards(found) == pytest.approx([1, 1, 5, 5, 0, 0], abs=1e-5)
    assert found.runs[2].evaluate()["score"] == pytest.approx(WALKED + 5)
    assert "holdover.resume('s', 'epochs=4', trust=True, reward=...)" in capsys.readouterr().err
    assert groups(found) == names


def test_a_dict_names_the_choices_for_the_command_too(sweep, cli):
    found = sweep("bonus=0.0,1.0", reward={"a third": Fixed(1 / 3), "1": Fixed(1.0)})
    assert rewards(found) == pytest.approx([1 / 3, 4 / 3, 1, 2], abs=1e-5)
    assert "bonus=1 reward=a third" in cli("compare", "s").out
    assert groups(found, by="reward") == ["reward=a third", "reward=1"]
    assert groups(found, select="reward=1") == ["bonus=0", "bonus=1"]


def test_one_name_for_two_objects_does_not_pool_them(sweep):
    both = sweep(reward={"mine": Fixed(1.0)}), sweep("run_dir=t", reward={"mine": Fixed(2.0)})
    labels = list(holdover.compare(*both, value="score").table.group)
    assert labels == ["reward.captured.value=1", "reward.captured.value=2"]


@pytest.mark.parametrize(
    ("argument", "given", "names"),
    [
        ("loss", low, ["low"]),
        ("loss", (low, high), ["low", "high"]),
        ("loss", [Fixed(1.0), Fixed(2.0), low], ["Fixed(value=1.0)", "Fixed(value=2.0)", "low"]),
        ("loss", [partial(max, 1), partial(max, 2)], ["max(1)", "max(2)"]),
        ("callbacks", [low, high], ["[low, high]"]),
        ("callbacks", [[low], [], None], ["[low]", "[]", "configured"]),
        ("callbacks", {"with": [low], "without": None}, ["with", "without"]),
        ("metrics", {"a": (low, True), "b": (high, True)}, ["#1"]),
        ("data", (np.zeros(9), np.ones(9)), ["#1"]),
        ("data", {"train": (np.zeros(9), np.ones(9)), "val": None}, ["#1"]),
        ("data", [(np.zeros(9), np.ones(9)), (np.ones(9), np.ones(9))], ["#1", "#2"]),
    ],
)
def test_what_counts_as_choices_and_what_they_are_called(argument, given, names):
    assert list(Choices.of({argument: given}).named[argument]) == names


def test_functions_without_names_are_numbered():
    one = lambda: 1  # noqa: E731
    other = lambda: 2  # noqa: E731
    assert list(Choices.of({"loss": [one, other]}).named["loss"]) == ["<lambda>#1", "<lambda>#2"]


def test_options_stand_beside_objects_which_lack_their_keys(sweep):
    found = sweep("optimizer.b1=0.7,0.8", "epochs=1", optimizer=["adam", "sgd", optax.lion])
    adam = ["optimizer=adam optimizer.b1=0.7", "optimizer=adam optimizer.b1=0.8"]
    assert found.labels == groups(found) == [*adam, "optimizer=sgd", "optimizer=lion"]
    assert found.runs[2].config.optimizer.name == "sgd"


def test_a_job_has_the_bits_of_the_same_call_of_train(assert_same_run):
    def squared(logits, labels):
        return ((logits - (labels[:, None] == np.arange(3))) ** 2).sum(-1)

    images = np.random.default_rng(0).integers(0, 256, (30, 16, 16, 1), np.uint8)
    common = "experiment=digits", "model=lenet", "data.size=16", "epochs=1", "batch_size=8"
    data, hinge = (images, np.arange(30) % 3), optax.losses.multiclass_hinge_loss
    found = holdover.sweep(*common, data=data, loss=[hinge, squared])
    assert found.labels == ["loss=multiclass_hinge_loss", "loss=squared"]
    assert_same_run(found.runs[1].path, holdover.train(*common, data=data, loss=squared).path)


def test_a_task_may_be_an_object(own, monkeypatch):
    monkeypatch.syspath_prepend(own)
    from toy import SPEC

    keys = "x=0.3", "jitter=0.0", "bonus=0.0,2.0", "act=nothing", "size=[1]", "epochs=1"
    found = holdover.sweep(*keys, task=SPEC)
    assert [run.metrics.score[0] for run in found.runs] == [0, 2]


def test_a_stopped_sweep_resumes_with_its_objects_and_no_others(sweep, cli, assert_same_run):
    before = signal.getsignal(signal.SIGINT)  # A shell ignores it for a command in the background.
    with pytest.raises(KeyboardInterrupt):
        sweep("jitter=1.0", "act=SIGINT", reward=[Fixed(1.0), high])
    assert signal.getsignal(signal.SIGINT) is before
    assert holdover.load_sweep("s").runs == []
    assert "pass it again, as reward=... to" in cli("resume", "s", "--trust").refusal()
    for mistake, given in {
        "lacks the sweep's choice high": {"reward": [Fixed(1.0), low]},
        "reward.captured.value was 1.0, and is 2.0": {"reward": [Fixed(2.0), high]},
        "optimizer=... is no part": {"reward": [Fixed(1.0), high], "optimizer": optax.sgd},
    }.items():
        with pytest.raises(UserError, match=mistake):
            holdover.resume("s", trust=True, **given)

    resumed = holdover.resume("s", trust=True, reward=[Fixed(1.0), high])
    unbroken = sweep("jitter=1.0", "act=SIGINT", "run_dir=t", reward=[Fixed(1.0), high])
    for one, other in zip(resumed.runs, unbroken.runs, strict=True):
        assert_same_run(one.path, other.path)
    longer = holdover.resume(
        resumed, "epochs=3", trust=True, changed_code=True, reward=[Fixed(2.0), high]
    )
    assert [run.epoch for run in longer.runs] == [3, 3]
    changed, same = (run.metrics.score.iloc[-1] for run in longer.runs)
    assert same - changed == pytest.approx(5 - 2)


def test_a_failed_job_raises_and_the_others_open(sweep):
    with pytest.raises(RunError, match="1 of 2 jobs failed"):
        sweep("act=diverge,nothing", reward=high)
    opened = holdover.load_sweep("s", trust=True, reward=high)
    assert opened.labels == ["act=nothing"]
    assert opened.runs[0].evaluate()["score"] == pytest.approx(WALKED + 5)
    with pytest.raises(UserError, match="names code to import"):
        holdover.load_sweep("s").runs  # noqa: B018
    with pytest.raises(UserError, match="is not a sweep"):
        holdover.load_sweep("s/1")


def test_until_decided_chooses_between_objects(sweep, scripted, capsys):
    scripted(lambda config, _: config["reward"]["captured"]["value"] + config["seed"] % 3 / 10)
    found = sweep("hydra/sweeper=until_decided", reward={"low": Fixed(1.0), "high": Fixed(5.0)})
    assert "Decided: reward=high is the best, and leads by 4 " in capsys.readouterr().err
    table = found.compare(value="score").table.set_index("group")
    assert table.verdict["reward=low"] == "worse"


def test_a_search_chooses_between_objects_and_resumes(sweep, scripted, capsys):
    pytest.importorskip("optuna")
    scripted(lambda config, _: config["reward"]["captured"]["value"] - config["x"])
    search = "hydra/sweeper=search", "hydra.sweeper.n_trials=8", "hydra.sweeper.fresh_seeds=1"
    choices = [Fixed(1.0), Fixed(5.0)]
    found = sweep(*search, "x=interval(0,1)", reward=choices)
    assert found.labels[-1].startswith("reward=Fixed(value=5.0) x=")
    assert holdover.resume(found, trust=True, reward=choices).labels == found.labels


def test_a_plugin_chooses_between_objects(sweep, scripted):
    requests = scripted(lambda config, _: config["reward"]["captured"]["value"])
    plugin = "hydra/sweeper=halving", "hydra.sweeper._target_=halving.EachValue"
    sweep(*plugin, reward=[Fixed(1.0), Fixed(5.0)])
    assert [request.objects["reward"].value for request in requests] == [1, 5]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_another_process_gets_what_a_notebook_has_defined(sweep, launcher, monkeypatch):
    pytest.importorskip(launcher.removesuffix("_local"))
    cell = "settings = {'gain': 3.0, 'token': 'hush'}\ndef mine():\n    return settings['gain']\n"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, cell.splitlines(True), "<cell 1>"))
    exec(compile(cell, "<cell 1>", "exec"), notebook := {"__name__": "__main__"})
    found = sweep(f"hydra/launcher={launcher}", reward=[notebook["mine"]])
    assert rewards(found) == pytest.approx([3])
    (job,) = json.loads(Path("s/sweep.json").read_text())["jobs"]
    assert found.runs[0].config.reward == job["config"]["reward"]
    assert not any(b"hush" in path.read_bytes() for path in Path("s").rglob("*") if path.is_file())


def test_it_runs_outside_the_main_thread(sweep):
    with ThreadPoolExecutor(1) as pool:
        assert rewards(pool.submit(sweep, reward=low).result()) == pytest.approx([1])


@pytest.mark.parametrize(
    ("overrides", "objects", "message"),
    [
        ((), {"seed": range(3)}, r"write a setting as 'seed=range\(0,3\)'"),
        ((), {"seed": [0, 1]}, "seed=... is no argument for this task"),
        ((), {"reward": []}, "has no choices"),
        ((), {"reward": [low, low]}, "has low twice"),
        ((), {"reward": {1: low}}, "must be text, not 1"),
        ((), {"optimizer": ["adan", optax.lion]}, "there is no option adan"),
        (("optimizer=sgd",), {"optimizer": [optax.lion]}, "list that option among the choices"),
        (("optimizer.b1=0.8",), {"optimizer": [optax.lion, optax.sgd]}, "b1 would have no effect"),
        (("hydra/launcher=joblib",), {"reward": partial(max, threading.Lock())}, "cannot be sent"),
    ],
)
def test_a_mistake_leaves_nothing_behind(sweep, overrides, objects, message):
    with pytest.raises(UserError, match=message):
        sweep(*overrides, **objects)
    assert not Path("s").exists()
