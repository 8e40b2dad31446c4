"""Grad-CAM, calibration, the ensemble of a sweep's folds, and the table of cells."""

import json
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import holdover
from holdover.cli import main
from holdover.errors import UserError
from holdover.models import ResNet, ViT
from holdover.models.explaining import grad_cam
from holdover.models.small import StripCRNN
from holdover.tasks.classify.scores import ClassScores, logits_of_mean
from holdover.tasks.segment.cells import cell_columns, nucleus_among

jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def random_variables(model, images):
    shapes, rng = jax.eval_shape(model.init, jax.random.key(0), images), np.random.default_rng(0)
    variables = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.5, x.shape)), shapes)
    return variables | jax.tree.map(abs, {"batch_stats": variables.get("batch_stats", {})})


def test_under_a_mean_and_one_dense_layer_grad_cam_is_the_class_activation_map():
    """Selvaraju et al. prove this in their section 3.1."""
    model, images = (
        ResNet(3, width=2, stem="small"),
        np.random.default_rng(1).random((3, 16, 24, 3)),
    )
    variables, chosen = random_variables(model, images), np.arange(3)
    maps = jit(partial(model.apply, method="stages"))(variables, images)[-1]
    wanted = np.einsum("nhwc,cn->nhw", maps, variables["params"]["head"]["kernel"]).clip(0) / 6
    assert wanted.any()
    assert_allclose(jit(partial(grad_cam, model))(variables, images, chosen), wanted, rtol=1e-4)


def test_a_vit_has_a_cell_for_each_patch():
    model = ViT(2, depth=1, width=4, heads=1, patch=2, grid=2)
    images = np.random.default_rng(1).random((2, 4, 6, 3))
    heat = jit(partial(grad_cam, model))(random_variables(model, images), images, np.arange(2))
    assert heat.shape == (2, 2, 3)
    assert heat.max() > 0


def test_a_map_of_one_strip_is_not_drawn_over_the_whole_image():
    model, images = StripCRNN(2, hidden=2, strips=2), np.zeros((1, 4, 4, 1))
    with pytest.raises(UserError, match="of strips"):
        grad_cam(model, random_variables(model, images), images, np.arange(1))


@pytest.mark.parametrize("lifted", [nn.remat, nn.jit])
def test_grad_cam_sees_into_a_transformed_block(lifted):
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.relu(nn.Conv(4, (3, 3))(x))

    class Network(nn.Module):
        block: type

        @nn.compact
        def __call__(self, x):
            return nn.Dense(2)(self.block(name="block")(x).mean((1, 2)))

    images = np.random.default_rng(1).random((2, 4, 4, 1))
    inputs = random_variables(Network(Block), images), images, np.arange(2)
    plain, found = (jit(partial(grad_cam, Network(b)))(*inputs) for b in (Block, lifted(Block)))
    assert plain.any()
    assert_allclose(found, plain, atol=1e-6)


def test_the_calibration_error_on_literal_values():
    # Two answers at 0.95 of which one is right, and two right ones at 0.65.
    chances = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    scores = ClassScores(np.array([0, 1, 1, 1]), np.log(chances))
    assert scores.calibration().error == pytest.approx((0.45 + 0.35) / 2)
    # With several labels every probability counts: 0.9 for a class that applies, and 0.3.
    several = ClassScores(np.array([[True, False]]), np.log([[9, 3 / 7]]))
    assert several.calibration().error == pytest.approx((0.1 + 0.3) / 2)


def test_several_labels_are_averaged_as_probabilities():
    odds = np.exp(logits_of_mean(np.log([[[9]], [[3 / 7]]]), multilabel=True))
    assert_allclose(odds, [[0.6 / 0.4]])


def paint(folder, numbers):
    """Wide photos of noise, with a red or a blue square in the left or the right half."""
    for n in numbers:
        pixels, left = (
            np.random.default_rng(n).integers(60, size=(12, 24, 3), dtype="u1"),
            2 + n % 3 * 7,
        )
        pixels[3:9, left : left + 6, 2 * (n % 2)] = 255
        path = folder / ("red", "blue")[n % 2] / f"{n}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folds")
    paint(folder / "photos", range(40))
    settings = (
        "experiment=images model=convnet data.size=12 data.fit=letterbox batch_size=4 epochs=6"
    )
    where = f"data.path={folder / 'photos'}", f"run_dir={folder / 'sweep'}"
    assert main(["train", "-m", *settings.split(), "data.folds=3", "data.fold=0,1", *where]) == 0
    return folder / "sweep"


def test_predict_draws_grad_cam_on_the_photo(sweep, cli):
    paint(Path("new"), [102, 104])
    records = json.loads(cli("predict", sweep / "0", "new", "--draw", "why", "--json").out)
    assert [Image.open(record["grad_cam"]).size for record in records] == [(24, 12)] * 2
    run = holdover.load(sweep / "0")
    left, right = run.grad_cam("new", label="red")
    assert left.max() == right.max() == 1
    assert left[:, :10].sum() > left[:, 14:].sum()
    assert right[:, :10].sum() < right[:, 14:].sum()
    with pytest.raises(UserError, match="did you mean red"):
        run.grad_cam("new", label="redd")


def test_a_sweep_predicts_with_the_mean_of_its_folds(sweep, cli):
    paint(Path("new"), range(100, 104))
    records = json.loads(cli("predict", sweep, "new", "--json", "--draw", "why").out)
    one, other = (holdover.load(sweep / fold).predict("new") for fold in "01")
    assert_allclose(
        [list(r["probabilities"].values()) for r in records], (one + other) / 2, rtol=1e-6
    )
    assert not np.allclose(one, other)
    with pytest.raises(UserError, match="give runs as"):
        holdover.load(sweep / "0").ensemble([sweep / "1"])


def test_the_ensemble_is_scored_only_on_images_that_no_fold_has_seen(sweep, cli):
    paint(Path("new"), range(100, 106))
    paint(Path("mixed"), [*range(40), *range(100, 106)])
    printed = cli("eval", sweep, "eval.split=all", "data.path=mixed", "--json").out
    (scores,) = json.loads(printed)["pooled"]
    mean = np.mean([holdover.load(sweep / fold).predict("new") for fold in "01"], axis=0)
    assert (scores["ensemble_of_folds"], scores["images"]) == ("0,1", 6)
    assert scores["loss"] == pytest.approx(
        -np.log(mean[range(6), [0, 0, 0, 1, 1, 1]]).mean(), rel=1e-3
    )


def test_other_sets_that_overlap_are_neither_pooled_nor_an_ensemble(sweep, cli):
    outcome = cli("eval", sweep, "eval.split=train", "--json")
    assert ("pooled" in json.loads(outcome.out), "not pooled" in outcome.err) == (False, True)


def test_eval_draws_the_reliability_diagram(sweep, cli):
    assert "calibration_error" in cli("eval", sweep / "0").out
    assert (sweep / "0" / "reliability-test-epoch6.png").is_file()


def test_each_cell_gets_its_areas_and_its_ratio():
    mask, classes = np.zeros((6, 9), np.uint8), ("background", "cytoplasm", "Nuclei")
    mask[1:4, 1:5], mask[2, 2:5], mask[4:, 7] = 1, 2, 2
    assert cell_columns(mask, classes, nucleus_among(classes, None)) == {
        **{"cell": [1, 2], "x": [2.5, 7], "y": [2, 4.5], "at_edge": [False, True], "area": [12, 2]},
        **{"area_cytoplasm": [9, 0], "area_Nuclei": [3, 2], "nucleus_to_cytoplasm": [3 / 9, None]},
    }
    assert not any(cell_columns(0 * mask, classes, 2).values())
    with pytest.raises(UserError, match="say by --nucleus which of 128, 255"):
        nucleus_among(("0", "128", "255"), None)
