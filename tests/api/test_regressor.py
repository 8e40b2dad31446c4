"""From a table of measurements to predictions in their own units, over folds and seeds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from sklearn import metrics

import holdover
from holdover.cli import main
from holdover.tasks.bootstrap import estimates
from holdover.tasks.regress.outcomes import RegressionScores

TARGETS = ["year", "=dose"]


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """A photo's red gives its year, and its green its dose. Each patient has two photos."""
    folder, rng = tmp_path_factory.mktemp("measured"), np.random.default_rng(0)
    colours = rng.integers(256, size=(120, 3), dtype=np.uint8)
    for number, colour in enumerate(colours):
        Image.new("RGB", (4, 4), tuple(colour)).save(folder / f"{number}.png")
    table = pd.DataFrame(colours[:, :2] / [10, 1e5] + [2000, 0], columns=TARGETS)
    table.insert(0, "image", [f"{number}.png" for number in range(120)])
    table.assign(patient=[f"@{n // 2}" for n in range(120)]).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv"


@pytest.fixture(scope="module")
def settings(sheet):
    text = """experiment=images task=regress data=table data.label_column=[year,'=dose'] epochs=12
        data.group=patient data.folds=2 model=gru model.hidden=32 model.strips=1 batch_size=4
        schedule.base_lr=0.01 schedule.horizon=12epochs eval.every=6 checkpoint.every=6 ema=0.5"""
    return [*text.split(), f"data.path={sheet.parent}", f"data.labels={sheet}"]


@pytest.fixture(scope="module")
def sweep(settings, tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep")
    assert main(["train", "-m", *settings, "data.fold=0,1", "seed=0,1", f"run_dir={path}"]) == 0
    return path


@pytest.fixture(scope="module")
def run(sweep):
    return holdover.load(sweep / "0")


def test_scores_are_scikit_learns_whatever_the_offset():
    rng = np.random.default_rng(0)
    targets = rng.normal([1e9, 0], [1, 5], (50, 2))
    predicted = targets + rng.normal(0.3, 1, (50, 2))
    found = estimates(RegressionScores(targets, predicted), 50)
    assert [found["mae"], found["rmse"], found["r2"]] == pytest.approx(
        [
            score(targets, predicted)
            for score in (
                metrics.mean_absolute_error,
                metrics.root_mean_squared_error,
                metrics.r2_score,
            )
        ]
    )
    assert found["target_pearson"] == pytest.approx(stats.pearsonr(targets, predicted).statistic)
    assert estimates(RegressionScores(np.full((50, 2), 0.1), predicted), 50)["r2"] is None


def test_it_learns_targets_of_any_scale_and_predicts_in_their_units(run, cli):
    last = run.metrics.iloc[-1]
    assert (last.test_r2 > 0.8, last.test_mae) == (True, run.evaluate()["mae"])
    Image.new("RGB", (9, 9), (100, 150, 80)).save("new.png")
    (found,) = json.loads(cli("predict", run.path, "new.png", "--json").out)
    assert found["values"] == {
        "year": pytest.approx(2010, abs=3),
        "=dose": pytest.approx(0.0015, abs=3e-4),
    }
    assert run.buffers.targets.mean[0] == pytest.approx(2012.7, abs=4)


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(run, settings, assert_same_run):
    stopped = holdover.train(*settings, "data.fold=0", "epochs=6")
    resumed = holdover.resume(stopped, "epochs=12")
    assert resumed.metrics.test_mae.iloc[-1] == run.metrics.test_mae.iloc[-1]
    np.testing.assert_equal(resumed.weights().tensors, run.weights().tensors)


def test_each_seeds_folds_are_pooled_with_every_image_once(sweep, sheet, cli):
    pooled = json.loads(cli("eval", sweep, "--json", "--predictions", "p.csv").out)["pooled"]
    assert [(p["settings"], p["folds"], p["images"]) for p in pooled] == [
        ("seed=0", "0,1", 120),
        ("seed=1", "0,1", 120),
    ]
    assert "60 groups" in pooled[0]["note"]
    table = pd.read_csv("p.csv").query("settings == 'seed=1'")
    assert sorted(table.path) == sorted(map(str, sheet.parent.glob("*.png")))
    assert table.group.str.startswith("'@").all()
    assert (table.groupby("group").fold.nunique() == 1).all()
    expected = metrics.r2_score(table.filter(like="label_"), table.filter(like="predicted_"))
    assert pooled[1]["r2"] == pytest.approx(expected)


def test_folds_that_share_new_images_are_scored_as_an_ensemble(sweep, cli):
    for number in range(4):
        Image.new("RGB", (5, 5), (number, 0, 0)).save(f"{number}.png")
    rows = [f"{number}.png,{number},{number},new{number}" for number in range(4)]
    Path("new.csv").write_text("\n".join(["image,year,=dose,patient", *rows]))
    outcome = cli("eval", sweep, "eval.split=all", "data.path=.", "data.labels=new.csv", "--json")
    scores, photos = json.loads(outcome.out)["pooled"][0], [f"{n}.png" for n in range(4)]
    runs = map(holdover.load, sorted(sweep.glob("[0-9]")))
    mean = np.mean([run.predict(photos) for run in runs if run.config.seed == 0], axis=0)
    assert (scores["images"], "ensemble_of_folds" in scores) == (4, True)
    assert scores["mae"] == pytest.approx(abs(mean - np.arange(4)[:, None]).mean(), rel=1e-4)


def test_an_outside_tables_targets_are_matched_by_name(run, sheet, cli):
    turned = run.evaluate("eval.split=all", "data.label_column=['=dose',year]")
    assert turned["targets"] == run.evaluate("eval.split=all")["targets"]
    assert (
        "the run predicts"
        in cli("eval", run.path, "eval.split=all", "data.label_column=year").refusal()
    )


def test_eval_draws_its_pictures_and_never_replaces_the_labels(run, sheet, cli):
    assert "pearson" in cli("eval", run.path).out
    drawn = {path.name for path in run.path.glob("*-test-*.png")}
    assert drawn == {"scatter-test-epoch12.png", "mistakes-test-epoch12.png"}
    shutil.copy(sheet, "t.csv")
    assert "would replace" in cli("eval", run.path, "--predictions", "t.csv").refusal()
    assert Path("t.csv").read_text() == sheet.read_text()
    assert "takes no --video" in cli("eval", run.path, "--video", "a.gif").refusal()


def test_a_target_that_never_varies_is_refused():
    with pytest.raises(holdover.UserError, match="the same for every training image"):
        holdover.train(
            "experiment=images",
            "task=regress",
            data=(np.random.default_rng(0).random((20, 8, 8)), [2.5] * 20),
        )
