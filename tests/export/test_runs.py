"""`holdover export` of each kind of run, read back as someone without JAX would."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import onnxruntime
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file
from store_runs import STORED

import holdover
from holdover.export.files import export_safetensors
from holdover.models import ResNet, load_pretrained
from holdover.models.pretrained import as_torch
from holdover.tasks import Weights

STORED, LATER = STORED / "format1", STORED / "format1-2"
PHOTOS = np.random.default_rng(1).integers(256, size=(5, 8, 8, 3), dtype=np.uint8)
ON_PHOTOS = (
    f"experiment=images data.path={STORED / 'photos'} data.size=8 batch_size=4 epochs=1 "
    "data.val_fraction=0.25 data.test_fraction=0"
).split()


def exported(run, inputs):
    """The outputs by name, and the metadata."""
    assert run.export("model.onnx") < 1e-4
    session = onnxruntime.InferenceSession("model.onnx")
    (input,) = session.get_inputs()
    outputs = session.run(None, {input.name: np.float32(inputs)})
    entries = session.get_modelmeta().custom_metadata_map
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, outputs, strict=True)), {k: json.loads(v) for k, v in entries.items()}


def test_a_classifier_has_its_normaliser_its_average_and_its_classes_inside():
    run = holdover.load(STORED / "classify")
    outputs, metadata = exported(run, PHOTOS / 255)
    assert list(outputs) == ["logits", "probabilities"]
    assert_allclose(outputs["probabilities"], run.predict(PHOTOS), atol=1e-5)
    assert metadata["classes"] == ["blue", "red"]


def test_a_policy_takes_the_observation_that_its_metadata_describes():
    run, rng = holdover.load(STORED / "reinforce"), np.random.default_rng(0)
    sizes = {"achieved_goal": 3, "desired_goal": 3, "observation": 25}
    observations = {key: rng.normal(1, 0.1, (3, size)) for key, size in sizes.items()}
    outputs, metadata = exported(run, np.hstack(list(observations.values())))
    assert [(*part["path"], part["size"]) for part in metadata["observation"]] == [*sizes.items()]
    assert_allclose(outputs["action"], run.act(observations), atol=1e-5)


def test_an_averaged_policy_in_bf16_leaves_in_float32(tiny):
    run = holdover.train(*tiny, "agent=ddpg", "epochs=1", "precision=bf16", "ema=0.9")
    observations = np.random.default_rng(0).normal(size=(3, 3))
    assert_allclose(exported(run, observations)[0]["action"], run.act(observations), atol=0.02)


def test_the_model_and_its_variables_may_first_be_read_in_a_traced_function():
    run, observations = holdover.load(STORED / "reinforce"), np.ones((2, 31), "float32")
    traced = jax.jit(lambda x: run.model.apply(run.variables, x))(observations)
    assert_allclose(traced, run.model.apply(run.variables, observations), atol=1e-6)


def test_a_regressor_gives_its_targets_own_units():
    run = holdover.load(LATER / "regress")
    assert_allclose(exported(run, PHOTOS / 255)[0]["values"], run.predict(PHOTOS), atol=1e-5)


def test_a_segmenter():
    run = holdover.load(LATER / "segment")
    assert_array_equal(exported(run, PHOTOS / 255)[0]["logits"].argmax(-1), run.predict(PHOTOS))


def test_an_imported_classifier():
    run = holdover.load(STORED / "darknet")
    outputs, _ = exported(run, PHOTOS[:, :4, :4] / 255)
    assert_allclose(outputs["probabilities"], run.predict(PHOTOS[:, :4, :4]), atol=1e-5)


def assert_same_best_box(run):
    outputs, metadata = exported(run, PHOTOS / 255)
    for boxes, scores, found in zip(
        *outputs.values(), run.predict(PHOTOS, threshold=0), strict=True
    ):
        centres, sizes = boxes[:, :2], abs(boxes[:, 2:])
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1) * 8
        # `predict` rounds to a tenth of a pixel, and several boxes may tie for the best score.
        same = abs(corners - found[0].xyxy).max(1) < 0.051
        own = scores[same, metadata["classes"].index(found[0].label)]
        assert own.max() == pytest.approx(scores.max(), abs=1e-5)
        assert found[0].score == pytest.approx(min(scores.max(), 1), abs=1e-5)


@pytest.mark.parametrize("path", [STORED / "detect", LATER / "yolo"], ids=["detect", "yolo"])
def test_a_trained_detector(path):
    assert_same_best_box(holdover.load(path))


def test_an_imported_detector(cli):
    cfg = (
        "[net] height=8 width=8 channels=3 [conv] filters=4 size=1 activation=relu "
        "[maxpool] size=2 stride=2 [conv] filters=7 size=1 activation=leaky [shortcut] from=-3 "
        "[upsample] stride=2 [yolo] classes=2 anchors=4,4"
    )
    Path("net.cfg").write_text(cfg.replace(" ", "\n"))
    weights = np.random.default_rng(0).normal(0, 0.5, 4 * (1 + 3) + 7 * (1 + 4))
    Path("net.weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + np.float32(weights).data)
    assert cli("import-darknet", "net.cfg", "net.weights", "--out", "yolo").code == 0
    assert_same_best_box(holdover.load("yolo"))


class OwnLinen(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        x = nn.BatchNorm(use_running_average=not train)(images.reshape(len(images), -1))
        return nn.Dense(2)(nn.Dropout(0.5, deterministic=not train)(x))


class OwnNnx(nnx.Module):
    def __init__(self, rngs):
        self.norm, self.head = nnx.BatchNorm(192, rngs=rngs), nnx.Linear(192, 2, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, images):
        return self.head(self.dropout(self.norm(images.reshape(len(images), -1))))


@pytest.mark.parametrize("model", [OwnLinen(), OwnNnx], ids=["linen", "nnx"])
def test_a_users_own_module_leaves_in_evaluation_mode(model):
    run = holdover.train(*ON_PHOTOS, model=model)
    assert_allclose(exported(run, PHOTOS / 255)[0]["probabilities"], run.predict(PHOTOS), atol=1e-5)


def test_safetensors_hold_every_variable_by_name(cli):
    assert cli("export", STORED / "classify", "--out", "a b/é.SafeTensors").code == 0
    run, tensors = holdover.load(STORED / "classify"), load_file("a b/é.SafeTensors")
    assert_array_equal(tensors["params.head.kernel"], run.params["head"]["kernel"])
    assert_array_equal(tensors["batch_stats.normalizer.mean"], run.buffers.normalizer.mean)
    with safe_open("a b/é.SafeTensors", "numpy") as file:
        assert json.loads(file.metadata()["classes"]) == ["blue", "red"]


def test_a_resnet_gets_the_names_of_torchvision_and_reads_back_as_pretrained_weights():
    shapes = jax.eval_shape(ResNet(2, width=2).init, jax.random.key(0), PHOTOS)
    variables = jax.tree.map(lambda x: np.random.default_rng(0).random(x.shape, "f4"), shapes)
    tensors, shape = as_torch(variables)
    assert shape == {"architecture": "resnet18", "width": 2, "stem": "full"}
    assert len(tensors) == 122  # This is len(torchvision.models.resnet18().state_dict()).
    assert tensors["layer2.0.downsample.0.weight"].shape == (4, 2, 1, 1)
    export_safetensors(Weights(tensors, {"mean": [0.5], "std": [2]}), Path("resnet.safetensors"))
    again = load_pretrained("resnet.safetensors")
    assert (again.mean, again.std) == ((0.5,) * 3, (2,) * 3)
    jax.tree.map(assert_array_equal, again.variables, variables)


def test_a_resnet_regressor_gets_those_names_too_and_answers_in_the_targets_units():
    network, rng = ResNet(2, width=2), np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(0), PHOTOS)
    own = jax.tree.map(lambda x: rng.random(x.shape, "f4"), shapes)
    scale = {"mean": np.float32([100, -3]), "std": np.float32([20, 0.5])}
    inputs = {"mean": np.zeros(3), "var": np.ones(3)}
    run = holdover.load(LATER / "regress")
    run._arrays = own | {
        "batch_stats": own["batch_stats"] | {"targets": scale, "normalizer": inputs}
    }
    run.export("resnet.safetensors")
    tensors, head = load_file("resnet.safetensors"), own["params"]["head"]
    assert tensors.keys() == as_torch(own)[0].keys()
    features = rng.random(16)
    wanted = scale["mean"] + scale["std"] * (features @ head["kernel"] + head["bias"])
    assert_allclose(tensors["fc.weight"] @ features + tensors["fc.bias"], wanted, rtol=1e-5)
    again = load_pretrained("resnet.safetensors").variables
    jax.tree.map(partial(assert_allclose, atol=1e-5), again, own)


@pytest.mark.slow
def test_a_trained_resnet_gives_the_same_logits_from_both_files():
    run = holdover.train(*ON_PHOTOS, "model=resnet", "model.width=2", "model.pretrained=null")
    run.export("resnet.safetensors")
    tensors = load_file("resnet.safetensors")
    assert_array_equal(tensors["layer4.1.bn2.running_var"], run.buffers.layer4_1.bn2.var)
    again = load_pretrained("resnet.safetensors")
    logits = again.model.apply(again.variables, np.float32((PHOTOS / 255 - again.mean) / again.std))
    assert_allclose(logits, exported(run, PHOTOS / 255)[0]["logits"], atol=1e-4)


def test_mistakes_cost_one_line(cli, monkeypatch):
    run = shutil.copytree(STORED / "diffuse", "run")
    Path("folder.onnx").mkdir()
    assert ".onnx or .safetensors" in cli("export", run, "--out", "model.pt").refusal()
    assert "a file" in cli("export", run, "--out", "folder.onnx").refusal()
    assert "--out" in cli("export", run).refusal()
    assert "export a .safetensors" in cli("export", run, "--out", "model.onnx").refusal()
    assert cli("export", run, "--out", "model.safetensors").code == 0
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "holdover[onnx]" in cli("export", STORED / "darknet", "--out", "model.onnx").refusal()
