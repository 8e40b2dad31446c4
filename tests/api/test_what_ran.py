"""A run is known by its code and the values that it reads, and holds nothing secret."""

import importlib
import json
import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from unittest import mock

import flax.linen as nn
import jax
import numpy as np
import pytest
import yaml

import holdover
from holdover.config import environment, identity
from holdover.config.compose import compose

LABELS = np.arange(40) % 2
DATA = np.uint8(np.random.default_rng(0).integers(0, 255, (40, 4, 4, 1))), LABELS
SMALL = ("experiment=digits", "epochs=1", "batch_size=8", "schedule=fixed")
LOSS = "def loss(logits, labels, limit=None, note=None):\n    return 0 * logits[:, 0] + {}\n"
TOKEN = "sk_0123456789abcdef"


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(x.reshape(len(x), -1))


def train(*overrides, **objects):
    return holdover.train(*SMALL, *overrides, data=DATA, model=Linear(), **objects)


def resume(run, *overrides, **arguments):
    return holdover.resume(run, *overrides, data=DATA, model=Linear(), trust=True, **arguments)


def groups(*runs):
    return holdover.compare(*runs, value="train_loss").table


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module, which is then imported anew as it is by a new process."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def write_module(name, text):
        names.add(name)
        Path(f"{name}.py").write_text(text)
        for each in names:
            sys.modules.pop(each, None)
        importlib.invalidate_caches()

    yield write_module
    for name in names:
        sys.modules.pop(name, None)


def code(target="mine.loss"):
    config = {"loss": {"_target_": target}}
    return identity.code_of(identity.own_parts(config, {}), config)


def test_an_edited_file_is_another_group_and_resumes_only_knowingly(write):
    write("mine", LOSS.format(2))
    first = train("loss._target_=mine.loss")
    write("mine", LOSS.format(3))
    second = train("loss._target_=mine.loss", "seed=1")
    table = groups(first, second)
    assert (sorted(table["mean"]), table["runs"].tolist()) == ([2, 3], [1, 1])
    assert "mine.py" in table.to_string()
    with pytest.raises(holdover.UserError, match=r"mine\.py has changed.*--changed-code"):
        resume(first, "epochs=2")
    assert resume(first, "epochs=2", changed_code=True).metrics.train_loss.tolist() == [2, 3]
    assert resume(first, "epochs=3").epoch == 3
    assert len(groups(first, resume(second, "epochs=3"))) == 2


def test_a_commit_of_a_readme_parts_no_seeds(monkeypatch):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    runs = []
    for seed in (0, 1):
        Path(f"clone{seed}").mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(f"clone{seed}")
            Path("README.md").write_text(str(seed))
            for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "words"]:
                subprocess.run([*git, *command], check=True, capture_output=True)
            runs.append(train(f"seed={seed}"))
    assert len({json.loads((run.path / "run.json").read_text())["commit"] for run in runs}) == 2
    assert groups(*runs)["runs"].tolist() == [2]


def test_comments_and_other_runs_files_are_no_part_of_the_code(write):
    write("mine", LOSS.format(2))
    before = code()
    write("mine", f'"""A loss."""\n\n# It is constant.\n{LOSS.format("(2)")}')
    write("other", LOSS.format(5))
    code("other.loss")
    assert code() == before
    assert {name for name in before if name.endswith(".py")} == {"mine.py"}


@pytest.mark.parametrize(
    "text",
    ["from helper import VALUE\n" + LOSS.format("VALUE"), "def loss():\n    import helper\n"],
    ids=["at the top", "inside a function"],
)
def test_a_file_that_is_imported_counts(write, text):
    write("helper", "VALUE = 2")
    write("mine", text)
    before = code()
    write("helper", "VALUE = 3")
    assert identity.changes(before, code())[0] == "helper.py"


def test_the_code_is_what_was_imported_and_not_what_is_on_the_disk(write):
    write("mine", LOSS.format(2))
    before = code()
    Path("mine.py").write_text(LOSS.format(3))
    assert code() == before
    write("mine", LOSS.format(2))
    importlib.import_module("mine")
    Path("mine.py").write_text(LOSS.format(3))
    stale = code()
    write("mine", LOSS.format(3))
    assert identity.changes(stale, code()) == ["mine.loss"]


def test_the_values_that_a_named_part_reads_count(write, monkeypatch):
    write("mine", "import os\nDELTA = 2\n" + LOSS.format("DELTA * float(os.environ['SCALE'])"))
    monkeypatch.setenv("SCALE", "1")
    before = code()
    sys.modules["mine"].DELTA = 3
    monkeypatch.setenv("SCALE", "2")
    assert identity.changes(before, code()) == ["mine.loss.DELTA", "$SCALE"]


def test_a_newer_holdover_stops_no_resume():
    assert (
        identity.changes({"holdover": "#1", "a.py": "#2"}, {"holdover": "#3", "a.py": "#2"}) == []
    )


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["plain", "jitted"])
def test_a_changed_attribute_of_a_module_is_trained_with(wrap):
    settings = ModuleType("settings")
    loss, runs = wrap(lambda logits, labels: 0 * logits[:, 0] + settings.value), []
    for settings.value in (2.0, 3.0):
        runs.append(train(loss=loss))
    assert [run.metrics.train_loss[0] for run in runs] == [2, 3]
    assert len(groups(*runs)) == 2
    with pytest.raises(holdover.UserError, match=r"value was 2\.0, and is 3\.0.*changed_code"):
        resume(runs[0], "epochs=2", loss=loss)
    resumed = [resume(run, "epochs=2", loss=loss, changed_code=True) for run in runs]
    assert resumed[0].metrics.train_loss.tolist() == [2, 3]
    assert len(groups(*resumed)) == 2


class Defaults:
    weight = 1.0


CHANGES = {
    "a dict's value": lambda weights, terms, box: weights.update(main=2.0),
    "a list's length": lambda weights, terms, box: terms.append(abs),
    "a class's default": lambda weights, terms, box: setattr(box, "weight", 2.0),
    "a variable": lambda weights, terms, box: os.environ.update(SCALE="2"),
}


def as_run(**objects):
    return identity.running(identity.own_parts({}, objects))


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_jitted_loss_is_traced_again_exactly_when_its_record_changes(change, monkeypatch):
    monkeypatch.setenv("SCALE", "1")
    weights, terms, box, traces = {"main": 1.0}, [abs], Defaults(), []

    @jax.jit
    def loss():
        traces.append(1)
        return sum(weights.values()) * len(terms) * box.weight * float(os.environ["SCALE"])

    for _ in range(2):
        with as_run(loss=loss):
            assert (loss(), len(traces)) == (1, 1)
    change(weights, terms, box)
    with as_run(loss=loss):
        assert loss() == 2


def test_what_a_callback_changes_is_a_setting_for_the_loss_that_reads_it():
    weights = {"main": 1.0}

    def anneal():
        weights["main"] /= 2

    objects = {"loss": lambda: weights["main"], "callbacks": [anneal]}
    before = {part.section: part.record for part in identity.own_parts({}, objects)}
    with as_run(**objects):
        anneal()
    after = {part.section: part.record for part in identity.own_parts({}, objects)}
    assert [section for section in before if before[section] != after[section]] == ["loss"]


def test_an_environment_counts_its_variables_and_a_callback_does_not(monkeypatch):
    config = {"callbacks": [{"_target_": "builtins.print", "job": "${oc.env:JOB}"}]}
    objects = {"env": lambda: os.getenv("GRAVITY"), "callbacks": [lambda: os.getenv("JOB")]}

    def code_with(**variables):
        with mock.patch.dict(os.environ, variables):
            return identity.code_of(identity.own_parts(config, objects), config)

    before = code_with(GRAVITY="10", JOB="1")
    assert code_with(GRAVITY="10", JOB="2") == before
    for after in code_with(GRAVITY="1", JOB="1"), code_with(JOB="1"):
        assert identity.changes(before, after) == ["$GRAVITY"]


def test_a_file_that_a_scripts_function_imports_counts(write):
    space = {"__name__": "__main__"}
    write("script", "def loss():\n    import helper\n")
    exec(compile(Path("script.py").read_text(), "script.py", "exec"), space)
    write("helper", "VALUE = 2")
    assert "helper.py" in identity.code_of(identity.own_parts({}, {"loss": space["loss"]}), {})


NET = """import flax.linen as nn
class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        return {} * nn.Dense(2)(x.reshape(len(x), -1))
"""
ZOO = "from importlib import import_module\ndef build(a): return import_module('zoo_' + a).Net()"


def test_a_model_that_is_imported_by_name_is_on_record_and_is_scored_only_as_trained(write, cli):
    write("zoo", ZOO)
    write("zoo_a", NET.format(1))
    write("mine", LOSS.format(2))
    own = ("~model", "model._target_=zoo.build", "model.a=a", "loss._target_=mine.loss")
    runs = [holdover.train(*SMALL, *own, f"seed={seed}", data=DATA) for seed in (0, 1)]
    assert groups(*runs)["runs"].tolist() == [2]
    write("mine", LOSS.format(3))
    load = partial(holdover.load, runs[0], trust=True, data=DATA)
    accuracy = load().evaluate()["accuracy"]
    write("zoo_a", NET.format(-1))
    for use in load, runs[0].evaluate, partial(holdover.resume, runs[0], trust=True, data=DATA):
        with pytest.raises(holdover.UserError, match=r"\.py has changed.*--changed-code"):
            use()
    assert load(changed_code=True).evaluate()["accuracy"] == pytest.approx(1 - accuracy)
    export = ("export", runs[0].path, "--out", "weights.safetensors", "--trust")
    assert "zoo_a.py has changed" in cli(*export).refusal()
    assert cli(*export, "--changed-code").code == cli("inspect", runs[0].path, "--trust").code == 0


def test_a_value_that_only_the_trace_shows_is_trained_with():
    def loss(logits, labels):
        return 0 * logits[:, 0] + float(Path("value").read_text())

    for value in (2, 3):
        Path("value").write_text(str(value))
        assert train(loss=loss).metrics.train_loss[0] == value


def test_a_callback_that_keeps_notes_is_the_same_for_the_next_seed():
    rows = []

    def note(state, row):
        rows.append(row)

    runs = [train(f"seed={seed}", callbacks=[note]) for seed in (0, 1)]
    assert groups(*runs)["runs"].tolist() == [2]
    assert resume(runs[0], "epochs=2", callbacks=[note]).epoch == 2


@pytest.mark.parametrize("limit", [math.inf, -math.inf, math.nan])
def test_an_argument_that_is_not_finite_is_stored_as_it_is(write, limit):
    write("mine", LOSS.format("(limit is not None)"))
    run = resume(train("loss._target_=mine.loss", f"loss.limit={limit}"), "epochs=2")
    assert repr(run.config.loss.limit) == repr(limit)
    assert run.metrics.train_loss.tolist() == [1, 1]


def test_no_token_and_no_home_reaches_the_folder(write, monkeypatch, tmp_path_factory):
    write("tracker", "got = []\ndef send(state, row, auth):\n    got.append(auth)\n")
    monkeypatch.chdir(home := tmp_path_factory.mktemp("home"))
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    secret, place = TOKEN, home / "notes"
    named = "callbacks=[{_target_: tracker.send, auth: 'Bearer ${oc.env:MY_TOKEN}'}]"
    callbacks = [lambda state, row: row.update(length=len(secret) + len(place.name))]
    run = train(named, callbacks=callbacks)
    monkeypatch.setenv("MY_TOKEN", "renewed")
    resume(run, "epochs=2", callbacks=callbacks)
    assert sys.modules["tracker"].got == [f"Bearer {TOKEN}", "Bearer renewed"]
    stored = b"".join(file.read_bytes() for file in run.path.rglob("*") if file.is_file())
    assert [text for text in (TOKEN, "renewed", str(home)) if text.encode() in stored] == []
    monkeypatch.delenv("MY_TOKEN")
    assert "accuracy" in run.evaluate()
    with pytest.raises(holdover.UserError, match=r"callbacks\.0\.auth.*set the variable MY_TOKEN"):
        resume(run, "epochs=3", callbacks=callbacks)


def test_a_variable_is_looked_up_only_for_the_users_own_code(monkeypatch):
    monkeypatch.setenv("WORD", "cpu")
    config = compose(
        [
            *("device=${oc.env:WORD}", "env.kwargs.typed=cpu"),
            *("env.kwargs.direct=a-${oc.env:WORD}-${seed}", "env.kwargs.indirect=${device}"),
        ]
    )
    kwargs = {"typed": "cpu", "direct": "a-${oc.env:WORD}-0", "indirect": "${oc.env:WORD}"}
    assert (config["device"], config["env"]["kwargs"]) == ("cpu", kwargs)
    assert environment.revealed(config)["env"]["kwargs"]["direct"] == "a-cpu-0"
    with pytest.raises(holdover.UserError, match="--trust"):
        environment.revealed(config, trust=False)
    before = identity.code_of([], config)
    monkeypatch.setenv("WORD", "gpu")
    assert identity.changes(before, identity.code_of([], config)) == ["$WORD"]


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("${oc.decode:${oc.env:JSON}}", {"key": TOKEN}),
        ("${oc.env:UNSET,none}", "none"),
        ("${oc.env:JSON,none}", f"{{key: {TOKEN}}}"),
    ],
)
def test_an_expression_that_reads_a_variable_is_stored_as_typed(typed, value, monkeypatch):
    monkeypatch.setenv("JSON", f"{{key: {TOKEN}}}")
    config = compose([f"env.kwargs.a='{typed}'", "env.kwargs.b=${.a}"])
    assert config["env"]["kwargs"] == {"a": typed, "b": typed}
    revealed = environment.revealed(config)
    assert revealed["env"]["kwargs"] == {"a": value, "b": value}
    assert environment.concealed(revealed, like=config) == config


def test_an_object_of_an_older_run_is_known_by_what_that_run_recorded():
    def make(value, mode):
        return lambda logits, labels: 0 * logits[:, 0] + value + len(mode)

    run = train(loss=make(2.0, "abc"))
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    config["loss"]["captured"] = {"code313": "0a1b2c3d", "value": 2.0, "mode": "abc"}
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    for other in make(3.0, "abc"), make(2.0, "abd"):
        with pytest.raises(holdover.UserError, match="is not the one"):
            resume(run, "epochs=2", loss=other)
    assert resume(run, "epochs=2", loss=make(2.0, "abc")).epoch == 2
