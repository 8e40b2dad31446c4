"""Saving, keeping and finding checkpoints, on a state of a few numbers."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from holdover.core import checkpoints as module
from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.task import State
from holdover.errors import RunError, UserError
from holdover.runs.files import seal
from holdover.runs.folder import RunFolder


def save(checkpoints, epoch, score=None, **options):
    state = State({"w": np.full(3, epoch, np.float32)}, None)
    checkpoints.save(state, Position(10 * epoch, epoch, score and [score]), **options)


def names(checkpoints):
    return sorted(int(checkpoint.path.name) for checkpoint in checkpoints.newest_first())


def weight(checkpoints, which="last"):
    return checkpoints.find(which, ["model"]).read("model")["w"][0]


@pytest.mark.parametrize(
    "name",
    ["try[1]", "[2024] thesis/a", "runs\\exp1", "a*b?", "#1 %41|x", "a\né", "gs:", "x.__lock"],
)
def test_any_folder_name_works_also_after_a_move(name):
    save(first := Checkpoints(Path("plain/checkpoints")), 1)
    moved = Checkpoints(Path(shutil.move(first.path.parent, Path("to", name)), "checkpoints"))
    assert weight(moved) == 1
    save(moved, 2)
    assert [path.name for path in Path().iterdir()] == ["to"]
    assert [path.name for path in Path("to").iterdir()] == [name.split("/")[0]]
    assert weight(Checkpoints(moved.path.rename("back"))) == 2


def test_orbax_reads_what_was_saved_below_brackets():
    import orbax.checkpoint as ocp

    model = {"a.b/c": jnp.ones(2, jnp.bfloat16), "nan": np.array(np.nan), "empty": {}, "no": None}
    Checkpoints(Path("try[1]")).save(State(model, None), Position(1))
    path = Path("try[1]").rename("plain").absolute()
    theirs = ocp.PyTreeCheckpointer().restore(path / "1/model")
    assert repr(theirs) == repr(Checkpoints(path).find("last", []).read("model"))


@pytest.mark.parametrize("fault", ["other values", "other names", "no arrays"])
def test_a_save_that_does_not_read_back_fails_and_removes_nothing(fault, monkeypatch):
    save(checkpoints := Checkpoints(Path("checkpoints"), keep=1), 1)
    write = module.write_item

    def faulty(path, arrays, shares):
        write(path, {"v" if fault == "other names" else "w": arrays["w"] + 1})
        for index in path.rglob("manifest.ocdbt") if fault == "no arrays" else ():
            index.unlink()

    monkeypatch.setattr(module, "write_item", faulty)
    with pytest.raises(RunError, match=r"cannot save .* reads? back"):
        save(checkpoints, 2)
    assert [path.name for path in checkpoints.path.iterdir()] == ["10"]
    assert weight(checkpoints) == 1


def take_away_and_seal(checkpoints, *lost):
    (checkpoint,) = checkpoints.newest_first()
    for name in lost:
        shutil.move(checkpoint.path / name, Path(name).name)
    seal(checkpoint.path)


def as_the_first_release_left_it(item):
    (item / "ocdbt.process_0").mkdir()
    for name in "manifest.ocdbt", "d":
        shutil.move(item / name, item / "ocdbt.process_0")


def test_an_item_that_was_saved_below_brackets_without_its_index_is_recovered():
    save(checkpoints := Checkpoints(Path("try[1]")), 1)
    as_the_first_release_left_it(checkpoints.path / "10/model")
    take_away_and_seal(checkpoints, "SHA256SUMS")
    assert weight(checkpoints) == 1


def test_an_item_whose_arrays_a_backslash_sent_elsewhere_is_named_and_the_advice_works():
    save(checkpoints := Checkpoints(Path("a\\b")), 1)
    as_the_first_release_left_it(checkpoints.path / "10/model")
    take_away_and_seal(checkpoints, "SHA256SUMS", "model/ocdbt.process_0")
    with pytest.raises(UserError, match=r"holds no arrays.*backslash"):
        weight(checkpoints)
    shutil.move("ocdbt.process_0", checkpoints.path / "10/model")
    assert weight(checkpoints) == 1


def test_metadata_cannot_name_an_array_outside_the_item():
    save(Checkpoints(Path("theirs")), 7)
    save(checkpoints := Checkpoints(Path("ours")), 1)
    metadata = Path("ours/10/model/_METADATA")
    text = metadata.read_text().replace('"use_ocdbt": true', '"use_ocdbt": false')
    for name in "../../../theirs/70/model/w", Path("theirs/70/model/w").absolute():
        metadata.write_text(text.replace('"key": "w"', f'"key": "{name}"'))
        take_away_and_seal(checkpoints, "SHA256SUMS")
        with pytest.raises(UserError, match="cannot read"):
            checkpoints.find("last", ["model"]).read("model")


@pytest.mark.parametrize(("keep", "kept"), [(1, [20, 50]), (2, [20, 40, 50]), ("all", None)])
def test_the_last_and_the_best_are_kept_whatever_signals_came_between(keep, kept):
    checkpoints = Checkpoints(Path("checkpoints"), keep)
    for epoch, score in enumerate([0.1, 0.9, 0.3, 0.2], start=1):
        save(checkpoints, epoch, score)
    before = names(checkpoints)
    checkpoints.save(State({"w": np.zeros(3)}, None), Position(45, 4), due=False)
    assert names(checkpoints) == [*before, 45]
    save(checkpoints, 5, 0.5)
    assert names(checkpoints) == (kept or [10, 20, 30, 40, 50])
    assert weight(checkpoints, "best") == 2


def test_an_epoch_is_found_by_number_or_the_kept_ones_are_listed():
    checkpoints = Checkpoints(Path("checkpoints"), "all")
    for epoch in 1, 3, 4, 5:
        save(checkpoints, epoch)
    mid_epoch = Position(55, 5, totals={"loss": [1, 1]})
    checkpoints.save(State({"w": np.zeros(3)}, None), mid_epoch, due=False)
    assert [weight(checkpoints, which) for which in (3, 5, "last")] == [3, 5, 0]
    with pytest.raises(UserError, match="epoch 2 is not kept; the run has epochs 1, 3 to 5 "):
        weight(checkpoints, 2)
    shutil.rmtree("checkpoints/30/model")
    with pytest.raises(UserError, match="epoch 3 is damaged; the run has epochs 1, 4, 5 "):
        weight(checkpoints, 3)
    for which in "bets", True, 1.0:
        with pytest.raises(UserError, match="checkpoint: not"):
            weight(checkpoints, which)


def test_a_link_to_another_disk_works_and_costs_no_file_of_anyone_else():
    run = RunFolder(Path("run").absolute())
    save(Checkpoints(run.checkpoints), 2)
    save(Checkpoints(Path("other/checkpoints")), 9, score=1)
    disk = run.checkpoints.rename("disk").absolute()
    (run.path / "checkpoints").symlink_to(disk)
    shutil.move("other/checkpoints/90", disk)
    theirs = [disk / name / "thesis.txt" for name in ("90", "2024", ".trash", ".draft")]
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    checkpoints = Checkpoints(run.checkpoints, keep=1)
    checkpoints.rewind(20)
    save(checkpoints, 3)
    assert (names(checkpoints), weight(checkpoints)) == ([30], 3)
    assert all(file.read_text() == "mine" for file in theirs)


def test_a_copy_that_shares_a_link_keeps_its_best_and_spares_the_originals_checkpoints():
    save(Checkpoints(Path("run/checkpoints")), 1, score=0.9)
    disk = Path("run/checkpoints").rename("disk").absolute()
    Path("run/checkpoints").symlink_to(disk)
    save(original := Checkpoints(Path("run/checkpoints")), 2, score=0.1)
    copy = shutil.copytree("run", Path("copy"), symlinks=True)
    with pytest.raises(UserError, match="--trust"):
        Checkpoints(RunFolder(copy).checkpoints)
    copied = Checkpoints(RunFolder(copy, trust=True).checkpoints, keep=1)
    copied.rewind(20)
    for epoch in 3, 4:
        save(copied, epoch, score=0.5)
    assert (names(original), names(copied), weight(copied, "best")) == ([10, 20], [10, 20, 40], 1)


@pytest.mark.parametrize("which", ["last", "best"])
@pytest.mark.parametrize("moment", ["_is_checkpoint", "is_intact", "read_item", "read_mapping"])
def test_fetching_outlives_a_save_that_removes_the_checkpoint(which, moment, monkeypatch, caplog):
    save(checkpoints := Checkpoints(Path("checkpoints"), keep=1), 1, score=1)
    original = getattr(module, moment)

    def after_a_save(*arguments):
        monkeypatch.setattr(module, moment, original)
        save(checkpoints, 2, score=2)
        return original(*arguments)

    monkeypatch.setattr(module, moment, after_a_save)
    fetched = checkpoints.fetch(which, ["model"], also=["absent"])
    save(checkpoints, 3, score=3)
    assert names(checkpoints) == [30]
    assert (fetched.position().epochs, fetched.read("model")["w"][0], caplog.text) == (2, 2, "")
