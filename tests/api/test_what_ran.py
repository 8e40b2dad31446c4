"""A run is known by its code and the values that it reads, and holds nothing secret."""

import importlib
import json
import math
import subprocess
import sys
from pathlib import Path
from types import ModuleType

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
