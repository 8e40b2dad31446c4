"""From photos and masks to a segmenter, its scores and its predictions."""

import csv
import json
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn import metrics

import holdover
from holdover.models import Pretrained, ResNet, graft
from holdover.models.segmenters import BatchNormUNet, ResNetUNet
from holdover.tasks.segment.task import CrossEntropyAndDice

TINY = ["experiment=wbc_segment", "model.widths=[8,8]", "data.size=16", "schedule.base_lr=0.02"]
TINY += ["data.ignore=50", "data.classes=[rest,cell,nucleus]", "data.folds=2", "eval.every=8"]
TINY += ["data.val_fraction=0.1", "checkpoint.every=8", "schedule.horizon=16epochs", "epochs=16"]
GREYS, STAINS = (
    np.uint8([0, 128, 255, 50]),
    np.array([[230, 220, 170], [200, 120, 160], [60, 30, 140]]),
)
IGNORED = 3


def cell(seed, shape):
    """A photo, and its mask of class numbers."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(shape) / np.reshape(shape, (2, 1, 1))
    radius = np.hypot(rows - rng.uniform(0.35, 0.65), columns - rng.uniform(0.35, 0.65))
    mask = (radius < 0.38).astype(np.uint8) + (radius < 0.2)
    return (STAINS[mask] + rng.integers(-20, 20, (*shape, 3))).astype(np.uint8), mask


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """No two photos have the same size, and none has the network's."""
    folder = tmp_path_factory.mktemp("cells")
    for i in range(20):
        photo, mask = cell(i, (24 + i, 40))
        mask[:3] = IGNORED
        Image.fromarray(photo).save(folder / f"{i}.bmp")
        Image.fromarray(GREYS[mask]).save(folder / f"{i}.png")
    return folder


@pytest.fixture(scope="module")
def sweep(cells, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    swept = [*TINY, f"data.path={cells}", "data.fold=0,1", f"run_dir={folder}"]
    assert holdover.cli.main(["train", "-m", *swept]) == 0
    return folder


@pytest.fixture(scope="module")
def run(sweep):
    return holdover.load(sweep / "0")


def labelled_pixels(run, paths):
    """The true and the predicted class of every pixel that has a label."""
    greys = np.concatenate([np.ravel(Image.open(Path(path).with_suffix(".png"))) for path in paths])
    true = (greys[:, None] == GREYS).argmax(1)
    predicted = np.concatenate([mask.ravel() for mask in run.predict(paths)])
    return true[true != IGNORED], predicted[true != IGNORED]


def test_it_learns_and_logs_what_eval_finds(run):
    last, results = run.metrics.iloc[-1], run.evaluate()
    assert run.classes == ("rest", "cell", "nucleus")
    assert last.test_miou > 0.75
    assert last.val_dice > last.val_miou
    assert (results["miou"], results["dice"]) == pytest.approx((last.test_miou, last.test_dice))


def test_pooled_scores_are_scikit_learns_at_the_masks_own_sizes(sweep, cli):
    (pooled,) = json.loads(cli("eval", sweep, "--json", "--predictions", "all.csv").out)["pooled"]
    with Path("all.csv").open() as file:
        rows = list(csv.DictReader(file))
    folds = [
        labelled_pixels(holdover.load(sweep / fold), [r["path"] for r in rows if r["fold"] == fold])
        for fold in "01"
    ]
    true, predicted = map(np.concatenate, zip(*folds, strict=True))
    assert pooled["images"] == len({row["path"] for row in rows}) == 20
    assert pooled["miou"] == pytest.approx(metrics.jaccard_score(true, predicted, average="macro"))
    assert pooled["dice"] == pytest.approx(metrics.f1_score(true, predicted, average="macro"))
    assert pooled["pixel_accuracy"] == pytest.approx(metrics.accuracy_score(true, predicted))
    for name in "iou", "dice", "precision", "recall":
        score = getattr(metrics, {"iou": "jaccard", "dice": "f1"}.get(name, name) + "_score")
        found = [own[name] for own in pooled["classes"].values()]
        assert_allclose(found, score(true, predicted, average=None), atol=1e-4)
    one = labelled_pixels(holdover.load(sweep / rows[0]["fold"]), [rows[0]["path"]])
    assert float(rows[0]["miou"]) == pytest.approx(metrics.jaccard_score(*one, average="macro"))


def test_eval_prints_each_class_and_draws_overlays(run, cli):
    assert "nucleus" in cli("eval", run.path).out
    assert (run.path / "overlays-test-epoch16.png").exists()


def test_an_outside_set_is_read_with_the_runs_classes(run, cli):
    photo, mask = cell(99, (30, 30))
    for name, picture in {"new/a.png": photo, "drawn/a.png": 7 * mask.clip(max=1)}.items():
        Path(name).parent.mkdir()
        Image.fromarray(picture).save(name)
    outside = ("data.path=new", "data.masks=drawn", "eval.split=all")
    with pytest.raises(holdover.UserError, match="the masks also hold 7"):
        run.evaluate(*outside)
    results = run.evaluate(*outside, "data.classes={cell:7}")
    wanted = metrics.jaccard_score(
        mask.clip(max=1).ravel(), run.predict(photo)[0].ravel(), average=None
    )
    assert_allclose([own["iou"] for own in results["classes"].values()], wanted)
    assert results["trained_on"] == 0


def test_predict_writes_masks_like_the_training_ones_and_overlays(run, cli):
    photo, truth = cell(99, (50, 70))
    Image.fromarray(photo).save("photo.jpg")
    flags = ("--out", "masks", "--draw", "overlays", "--json")
    (answer,) = json.loads(cli("predict", run.path, "photo.jpg", *flags).out)
    (mask,) = run.predict("photo.jpg")
    assert np.mean(mask == truth) > 0.85
    assert_array_equal(Image.open("masks/photo.png"), GREYS[mask])
    assert list(answer["pixels"].values()) == np.bincount(mask.ravel()).tolist()
    changed = (np.array(Image.open("overlays/photo.png")) != Image.open("photo.jpg")).any(-1)
    assert_array_equal(changed, mask > 0)
    assert (
        "same folder"
        in cli("predict", run.path, "photo.jpg", "--out", "a", "--draw", "a").refusal()
    )


def test_predict_never_replaces_a_users_masks(run, cells, cli):
    assert "would replace" in cli("predict", run.path, cells / "0.bmp", "--out", cells).refusal()


def test_a_resumed_run_has_the_same_bits(run, cells):
    first = holdover.train(*TINY, "epochs=5", f"data.path={cells}", "data.fold=0", "run_dir=run")
    resumed = holdover.resume(first, "epochs=16")
    jax.tree.map(assert_array_equal, resumed.variables, run.variables)
    assert resumed.metrics.train_loss.tolist() == run.metrics.train_loss.tolist()


def test_init_from_takes_all_but_the_head_for_other_classes(run, cells):
    other = ("data.classes=[a,b,c]", "epochs=1", f"data.path={cells}", "data.fold=0")
    new = holdover.train(*TINY, *other, f"init_from={run.path}", "run_dir=new")
    assert json.loads((new.path / "run.json").read_text())["init_from"]["anew"] == ["head"]


class PerPixel(nn.Module):
    num_classes: int = 3

    @nn.compact
    def __call__(self, images, train=False):
        return nn.Dense(self.num_classes)(nn.relu(nn.Dense(16)(images)))


def train_own(*overrides, **parts):
    images, masks = zip(*(cell(i, (8, 8)) for i in range(12)), strict=True)
    masks = np.array(masks, int)
    masks[:, 0] = -1
    settings = ("experiment=wbc_segment", "data.ignore=-1", "schedule.base_lr=0.05", "run_dir=own")
    parts = {"model": PerPixel(), "data": (np.array(images), masks)} | parts
    return holdover.train(*settings, *overrides, **parts)


def test_a_users_own_model_data_loss_metric_and_augmentation_are_used():
    def loss(logits, masks):
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, masks)
        return jnp.where(masks < 0, 1e6, losses), {"highest": masks.max()}

    def swap_two_classes(images, masks, key):
        return images, jnp.where(masks > 0, 3 - masks, masks)

    def swapped_accuracy(outputs, labels):
        return np.mean((outputs.argmax(-1) == -labels % 3)[labels >= 0])

    metric = {"swapped": (swapped_accuracy, True)}
    still = ("augment.zoom=0", "epochs=25", "loss.class_weights=balanced")
    run = train_own(*still, loss=loss, augment=swap_two_classes, metrics=metric)
    last = run.metrics.iloc[-1]
    assert (last.highest, last.val_swapped, run.evaluate()["swapped"]) == (2, 1, 1)
    assert last.train_loss < 0.1
    assert last.val_miou == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("overrides", "parts", "said"),
    [
        (
            [],
            {"model": PerPixel(5)},
            r"must give \(batch, height, width, outputs\) = \(4, 8, 8, 3\)",
        ),
        ([], {"loss": lambda logits, masks: logits}, "must return one value a pixel"),
        (["loss.dice=0", "loss.cross_entropy=0"], {}, "so is loss.dice"),
        (["data.ignore=nothing"], {}, "neither a whole number nor a colour"),
    ],
)
def test_a_wrong_part_costs_one_line(overrides, parts, said):
    with pytest.raises(holdover.UserError, match=said):
        train_own(*overrides, **parts)


def test_the_losses_follow_their_formulas_and_pass_over_ignored_pixels():
    logits = np.log([[[[0.8, 0.2], [0.4, 0.6], [0.3, 0.7], [0.5, 0.5]]]])
    masks, loss = np.array([[[0, 0, 1, -1]]]), CrossEntropyAndDice(1.0, 2.0, (1.0, 3.0))
    entropy = -(np.log(0.8) + np.log(0.4) + 3 * np.log(0.7)) / 5
    dice = 1 - ((2 * 1.2 + 1) / (1.5 + 2 + 1) + (2 * 0.7 + 1) / (1.5 + 1 + 1)) / 2
    gradient = jax.jit(jax.value_and_grad(lambda logits, masks: loss(logits, masks)[0]))
    value, slopes = gradient(logits, masks)
    assert value == pytest.approx(entropy + 2 * dice, rel=1e-5)
    assert not slopes[0, 0, 3].any()
    value, slopes = gradient(logits, np.full_like(masks, -1))
    assert (value, abs(slopes).max()) == (0, 0)


@pytest.mark.parametrize(
    "network",
    [BatchNormUNet(5, (4, 4, 4), 2), ResNetUNet(5, width=2), ResNetUNet(5, width=2, stem="small")],
)
def test_a_unet_gives_logits_for_every_pixel_of_any_size(network):
    logits, _ = jax.eval_shape(
        network.init_with_output, jax.random.key(0), jnp.zeros((2, 37, 50, 1))
    )
    assert logits.shape == (2, 37, 50, 5)


def test_a_classifiers_weights_become_the_encoder():
    def filled(network, value):
        shapes = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
        return jax.tree.map(lambda leaf: np.full(leaf.shape, value, "f4"), shapes)

    weights = Pretrained(ResNet(3, width=2), filled(ResNet(3, width=2), 1), (0,) * 3, (1,) * 3)
    for layers in graft(weights, filled(ResNetUNet(3, width=2), 0)).values():
        for name, layer in layers.items():
            values = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(layer)])
            assert set(values) == {name not in ("decoder", "head")}


def test_the_table_of_cells_adds_up_to_the_ensembles_areas(sweep, run, cells, cli):
    photo, inner = next(cells.rglob("*.bmp")), run.classes[-1]
    options = "--cells", "cells.csv", "--nucleus", inner, "--json"
    (record,) = json.loads(cli("predict", sweep, photo, *options).out)
    table = pd.read_csv("cells.csv")
    assert table[f"area_{inner}"].sum() == record["pixels"][inner] > 0
    assert table.area.sum() == sum(list(record["pixels"].values())[1:])
