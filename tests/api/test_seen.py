"""No score that is reported as held out comes from an image that trained or chose the model."""

import base64
import json
import shutil
from pathlib import Path

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
import yaml
from harness import small_runs
from PIL import Image
from scipy.stats import binomtest

import holdover
from holdover.models.pretrained import hashes_in


class Linear(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        return nn.Dense(2)(images.reshape(len(images), -1))


def paint(numbers, folder="photos", suffix="png", prefix=lambda number: ""):
    for number in numbers:
        path = Path(folder, "ab"[number % 2], prefix(number), f"{number}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (16, 16), "u1")).save(path)


def train(*overrides):
    settings = "experiment=images", "data.path=photos", "data.size=4", "epochs=1", "batch_size=8"
    return holdover.train(*settings, *overrides, model=Linear())


def scored(run, *overrides):
    """The numbers of the pictures behind a score."""
    names = run.evaluation(overrides, False).outcomes.names
    return {int(Path(name).stem) for name in names}


def without_record(run):
    """Makes it a run from before there were records."""
    (run.path / "seen.npz").unlink()
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    del config["data"]["split_version"], config["data"]["unseen"]
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    return holdover.load(run, model=Linear())


@pytest.fixture
def source():
    paint(range(40))
    return train("run_dir=source")


def test_a_chain_of_runs_never_tests_on_what_any_of_them_saw(source):
    unseen = scored(source) | set(range(40, 60))
    paint(range(100, 140), "other")
    train("init_from=source", "data.path=other", "run_dir=between")
    shutil.rmtree("source")
    paint(range(40, 60))
    run = train("init_from=between", "data.split_seed=1")
    shutil.rmtree("between")
    assert len(scored(run)) == 6
    assert scored(run) <= unseen
    assert scored(holdover.resume(run, "epochs=2", model=Linear())) == scored(run)


def test_runs_without_a_record_are_read_again_or_refused(source):
    unseen = scored(without_record(source))
    paint(range(100, 140), "other")
    without_record(train("init_from=source", "data.path=other", "run_dir=between"))
    Path("photos").rename("moved")
    assert scored(train("init_from=between", "data.path=moved", "data.split_seed=1")) == unseen
    paint(range(40, 60), "moved")
    with pytest.raises(holdover.UserError, match=r"source has no record .* data\.unseen=true"):
        train("init_from=between", "data.path=moved")
    assert train("init_from=between", "data.path=other", "data.unseen=true").epoch == 1


@pytest.mark.parametrize("has_record", [True, False])
def test_a_score_of_all_images_leads_with_those_that_were_held_out(source, has_record):
    run = source if has_record else without_record(source)
    found = run.evaluate("eval.split=all")
    assert (found["images"], found["trained_on"], found["chosen_on"]) == (4, 32, 4)
    assert found["loss"] == pytest.approx(run.evaluate()["loss"], rel=1e-5)
    assert found["including_seen"]["images"] == 40
    paint(range(30, 50), "other", "jpg")
    expected = (scored(run) & set(range(30, 40))) | set(range(40, 50))
    assert scored(run, "eval.split=all", "data.path=other") == expected


def test_images_that_were_all_seen_get_no_held_out_score_and_all_get_a_prediction(source):
    paint(set(range(40)) - scored(source), "other")
    shutil.rmtree("photos")
    overrides = "eval.split=all", "data.path=other"
    evaluation = source.evaluation(overrides, False, predictions="all.csv")
    assert "accuracy" not in evaluation.results
    assert "which is no test" in evaluation.details()
    assert pd.read_csv("all.csv").seen_in.value_counts().to_dict() == {
        "training": 32,
        "validation": 4,
    }


@pytest.mark.parametrize("task", ["regress", "segment", "detect", "diffuse"])
def test_every_image_task_asks_what_its_source_has_seen(task):
    small_runs.prepare()
    train("data.val_fraction=0", "data.test_fraction=0", "run_dir=source")
    with pytest.raises(holdover.UserError, match="has seen every image that could be in the val"):
        holdover.train(*small_runs.SMALL_RUNS[task].split(), "init_from=source")


def test_a_run_without_a_record_keeps_its_split_and_leads_with_what_it_has_not_seen():
    paint(range(40), "photos/train")
    paint(range(34, 44), "photos/test", "jpg")
    run = without_record(train("data.split_version=1", "data.val_fraction=0"))
    found = run.evaluate()
    assert (found["split"], found["trained_on"], found["including_seen"]["images"]) == (
        "test",
        6,
        10,
    )
    assert scored(run) == scored(run, "eval.split=all") == set(range(40, 44))


def test_a_run_whose_past_is_unknown_scores_other_images_only_when_vouched_for(source):
    run, other = without_record(source), ("eval.split=all", "data.path=other")
    shutil.rmtree("photos")
    paint(range(100, 110), "other")
    with pytest.raises(holdover.UserError, match=r"no record .* data\.unseen=true"):
        run.evaluate(*other)
    assert scored(run, *other, "data.unseen=true") == set(range(100, 110))


def test_groups_match_by_their_bare_names_unless_they_are_vouched_to_be_others():
    paint(range(40), prefix=lambda number: f"patient{number // 2}")
    source, other = train("run_dir=source"), ("eval.split=all", "data.path=other")
    held_out = scored(source)
    paint(range(100, 140), "other", prefix=lambda number: f"patient{(number - 100) // 2}")
    later = scored(source, *other, r"data.group='patient(\d+)'")
    assert later == {100 + number for number in held_out}
    assert "data.unseen=true" in source.evaluate(*other)["note"]
    paint(range(40), "other", "jpg", prefix=lambda number: f"patient{50 + number}")
    assert scored(source, *other, "data.unseen=true") == set(range(100, 140)) | held_out

    paint(range(200, 240), "abroad", prefix=lambda number: f"patient{(number - 200) // 2}")
    run = train("init_from=source", "data.path=abroad", "data.unseen=true", "data.test_fraction=.5")
    assert len(scored(run)) == 20
    assert scored(run, *other) <= held_out | later  # The vouching was not for these.


def test_an_export_brings_what_it_has_seen_but_no_sketch():
    paint(range(40))
    small = "experiment=images", "data.path=photos", "data.size=8", "model.width=2", "epochs=1"
    source = holdover.train(*small, "batch_size=8")
    source.export("w.safetensors")
    hashes = json.loads(hashes_in("w.safetensors"))
    assert len(base64.b64decode(hashes)) == 36 * (16 + 8 + 1)
    run = holdover.train(
        *small, "batch_size=8", "model.pretrained=w.safetensors", "data.split_seed=1"
    )
    assert scored(run) == scored(source)


def test_copies_do_not_narrow_an_interval():
    paint(range(40))
    for copy in range(9):
        shutil.copytree("photos/a", f"many/a/{copy}")
        shutil.copytree("photos/b", f"many/b/{copy}")
    found = train("data.path=many", "data.test_fraction=0.5").evaluate()
    exact = binomtest(round(found["accuracy"] * 20), 20).proportion_ci()
    assert found["images"] == 180
    assert found["intervals"]["accuracy"] == pytest.approx(list(exact), abs=0.03)
