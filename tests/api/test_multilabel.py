"""A classifier whose images have any number of classes."""

import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import holdover
from holdover.tasks.classify.task import BinaryCrossEntropy, positive_weights

CLASSES = ["blue", "green", "red"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rng, lines = tmp_path_factory.mktemp("lights"), np.random.default_rng(0), []
    for number in range(48):
        is_on = np.array([number & 4, number & 2, number & 1]) > 0
        pixels = rng.integers(50, size=(4, 4, 3)) + 200 * is_on[::-1]
        Image.fromarray(np.uint8(pixels)).save(folder / f"{number}.png")
        lines.append(f"{number}.png,{'|'.join(np.array(CLASSES)[is_on])}")
    (folder / "t.csv").write_text("\n".join(["image,labels", *lines]))
    text = """experiment=images data=table data.multilabel=true model=gru model.hidden=8 epochs=5
        model.strips=1 batch_size=4 schedule.base_lr=0.03 augment.mixup=0.1 best_by=auc
        loss.class_weights=balanced data.test_fraction=0.25 eval.every=5 checkpoint.every=5"""
    places = f"data.path={folder}", f"data.labels={folder}/t.csv", f"run_dir={folder}/../lit"
    return holdover.train(*text.split(), *places)


def test_the_loss_on_literal_values():
    logits, labels = jnp.log(jnp.array([[4, 1 / 3]])), jnp.array([[1.0, 0.0]])  # 0.8 and 0.25
    assert BinaryCrossEntropy()(logits, labels)[0] == pytest.approx(-np.log(0.8 * 0.75) / 2)
    weighted = BinaryCrossEntropy(0, (3, 7))(logits, labels)[0]
    assert weighted == pytest.approx(-(3 * np.log(0.8) + np.log(0.75)) / 2)
    ticks = np.array([[1, 1], [0, 1], [0, 0], [0, 0]], bool)
    assert positive_weights("balanced", ticks, "ab") == (3, 1)


def test_predict_gives_each_class_that_applies(run, cli):
    Image.new("RGB", (4, 4), (225, 225, 25)).save("yellow.png")
    (found,) = json.loads(cli("predict", run.path, "yellow.png", "--json").out)
    assert found["labels"] == ["green", "red"]
    assert "(nothing)" in cli("predict", run.path, "yellow.png", "--threshold", "1").out
    exported = run.inference().function(run.variables, np.ones((1, 4, 4, 3)))["probabilities"]
    np.testing.assert_allclose(exported, run.predict(np.ones((4, 4, 3))), atol=1e-6)


def test_eval_scores_each_class_and_writes_the_labels_as_lists(run, cli):
    found = json.loads(cli("eval", run.path, "--json", "--predictions", "p.csv").out)
    assert (found["auc"], run.metrics.test_auc.iloc[-1], "confusion" in found) == (1, 1, False)
    table = pd.read_csv("p.csv", keep_default_na=False)
    assert list(table) == ["path", "fold", "label", "predicted", "p_blue", "p_green", "p_red"]
    assert table.label.str.contains("red").tolist() == (table.p_red > 0.5).tolist()


def test_a_run_from_a_table_scores_an_outside_set_in_class_folders(run, tmp_path):
    for name, colour in ("1", (25, 25, 225)), ("2", (225, 25, 25)):
        (tmp_path / name).mkdir()
        Image.new("RGB", (4, 4), colour).save(tmp_path / name / "a.png")
    found = run.evaluate("eval.split=all", "data=folder", "data.path=.", "data.names=[blue,red]")
    assert (found["accuracy"], found["trained_on"]) == (1, 0)
    assert [own["images"] for own in found["classes"].values()] == [1, 0, 1]
