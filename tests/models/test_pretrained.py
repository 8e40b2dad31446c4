import json
import pickle
import re
import sys
import types
import zipfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from huggingface_hub import errors
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import holdover
from holdover.errors import UserError
from holdover.models import ResNet, graft, load_pretrained

# The programs are tiny, so optimising their machine code would take longer than running them.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def state_dict(blocks=(2, 2, 2, 2), bottleneck=False, width=4, classes=5):
    """Random tensors, named and shaped as torchvision's."""
    rng, tensors = np.random.default_rng(0), {}

    def add(conv, bn, outputs, inputs, size):
        kernel = rng.normal(size=(outputs, inputs, size, size)) / np.sqrt(inputs * size**2)
        tensors[f"{conv}.weight"] = kernel
        for name in "weight", "running_var":
            tensors[f"{bn}.{name}"] = rng.uniform(0.5, 1.5, outputs)
        for name in "bias", "running_mean":
            tensors[f"{bn}.{name}"] = rng.normal(0, 0.2, outputs)
        return outputs

    inputs = add("conv1", "bn1", width, 3, 7)
    for stage, count in enumerate(blocks):
        n = width * 2**stage
        for block in (f"layer{stage + 1}.{i}" for i in range(count)):
            outputs = inputs
            layers = [(n, 1), (n, 3), (4 * n, 1)] if bottleneck else [(n, 3), (n, 3)]
            for i, (channels, size) in enumerate(layers, start=1):
                outputs = add(f"{block}.conv{i}", f"{block}.bn{i}", channels, outputs, size)
            if outputs != inputs:
                inputs = add(f"{block}.downsample.0", f"{block}.downsample.1", outputs, inputs, 1)
    tensors["fc.weight"] = rng.normal(size=(classes, inputs)) / np.sqrt(inputs)
    tensors["fc.bias"] = rng.normal(size=classes)
    tensors["bn1.running_var"][0], tensors["bn1.weight"][0] = 1e-5, 3e-3  # here epsilon matters
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    return tensors | {"bn1.num_batches_tracked": np.array(9)}


def reference_logits(tensors, x):
    """torchvision's forward pass in NumPy, on NCHW images."""

    def windows(x, size, stride, fill=0):
        x = np.pad(x, [(0, 0)] * 2 + [(size // 2, size // 2)] * 2, constant_values=fill)
        return sliding_window_view(x, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]

    def conv_bn(x, conv, bn, stride=1):
        kernel = tensors[f"{conv}.weight"]
        x = np.einsum("nchwij,ocij->nohw", windows(x, kernel.shape[-1], stride), kernel)
        names = "weight", "bias", "running_mean", "running_var"
        scale, bias, mean, var = (tensors[f"{bn}.{name}"][:, None, None] for name in names)
        return (x - mean) / np.sqrt(var + 1e-5) * scale + bias

    x = windows(conv_bn(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(4, 5))
    for block in sorted({name[:8] for name in tensors if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in tensors else (stride, 1)
        y = x
        for i, step in enumerate(strides, start=1):
            y = conv_bn(y.clip(0) if i > 1 else y, f"{block}.conv{i}", f"{block}.bn{i}", step)
        if f"{block}.downsample.0.weight" in tensors:
            x = conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).clip(0)
    return x.mean(axis=(2, 3)) @ tensors["fc.weight"].T + tensors["fc.bias"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(tensors, channels=3):
    save_file({name: t for name, t in tensors.items() if t is not None}, "w.safetensors")
    return load_pretrained("w.safetensors").for_channels(channels)


def zeros(model, channels=3):
    shapes = jax.eval_shape(model.init, jax.random.key(0), jnp.zeros((1, 8, 8, channels)))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def refusal(call, *arguments, **options):
    with pytest.raises(UserError, match=r"^model\.pretrained[^\n]*$") as caught:
        call(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(("depth", "options"), [(18, {}), (50, {"blocks": (3, 4, 6, 3)})])
def test_logits_are_the_sources(depth, options):
    tensors = state_dict(bottleneck=depth == 50, **options)
    found = load(tensors)
    assert found.model == ResNet(5, depth=depth, width=4, stem="full")
    x = np.random.default_rng(1).normal(size=(2, 3, 64, 37))  # an even side shows uneven padding
    logits = jit(found.model.apply)(found.variables, x.transpose(0, 2, 3, 1))
    assert_allclose(logits, reference_logits(tensors, x), rtol=0, atol=1e-4)


def test_registered_buffers_land_in_batch_stats():
    tensors = state_dict(blocks=(3, 4, 6, 3))
    found = load(tensors)
    assert (found.model.depth, found.mean) == (34, (0.485, 0.456, 0.406))
    stats = found.variables["batch_stats"]["layer3_0"]["downsample_bn"]
    assert_array_equal(stats["var"], tensors["layer3.0.downsample.1.running_var"])


def test_half_precision_and_a_wrappers_prefix_are_read():
    tensors = {f"module.{name}": t.astype(jnp.bfloat16) for name, t in state_dict().items()}
    bias = load(tensors).variables["params"]["head"]["bias"]
    assert_array_equal(bias, tensors["module.fc.bias"].astype(np.float32), strict=True)


def test_grey_images_get_the_sum_of_the_colour_kernels():
    tensors = state_dict()
    found = load(tensors, channels=1)
    kernel = found.variables["params"]["conv1"]["kernel"]
    assert_allclose(kernel[:, :, 0, 2], tensors["conv1.weight"][2].sum(0), atol=1e-7)
    assert_allclose(found.mean + found.std, (0.449, 0.226))
    assert "take 3 channels, and the images have 4" in refusal(load, tensors, channels=4)


@pytest.mark.parametrize(("classes", "has_fc"), [(5, True), (3, True), (5, False)])
def test_the_head_is_grafted_only_where_it_fits(classes, has_fc):
    tensors = state_dict()
    found = load(tensors if has_fc else tensors | {"fc.weight": None, "fc.bias": None})
    grafted = graft(found, zeros(ResNet(classes, width=4)))
    assert_array_equal(grafted["batch_stats"]["bn1"]["mean"], tensors["bn1.running_mean"])
    head = tensors["fc.weight"].T if has_fc and classes == 5 else np.zeros((32, classes))
    assert_array_equal(grafted["params"]["head"]["kernel"], head)


def test_grafting_onto_another_network_says_which_is_needed():
    message = refusal(graft, load(state_dict()), zeros(ResNet(3, width=4, stem="small")))
    assert "model.depth=18 model.width=4 model.stem=full" in message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"layer2.1.bn1.running_var": None}, "missing: layer2.1.bn1.running_var"),
        ({"conv1.weight": None, "fc.weight": None}, "missing: conv1.weight, fc.weight"),
        ({"layer1.0.se.weight": np.zeros(2)}, "extra: layer1.0.se.weight"),
        ({"bn1.bias": np.zeros(3)}, "misshapen: bn1.bias is (3,) and should be (4,)"),
        ({"conv1.weight": np.zeros((7, 7, 3, 4))}, "conv1.weight is (7, 7, 3, 4)"),
        ({"fc.bias": np.full(5, np.nan)}, "floating-point numbers: fc.bias"),
        ({"fc.bias": np.zeros(5, np.int8)}, "floating-point numbers: fc.bias"),
    ],
)
def test_a_wrong_tensor_is_named(change, words):
    assert words in refusal(load, state_dict() | change)


def test_another_kind_of_network_is_refused():
    assert "(encoder.weight) do not have the names" in refusal(load, {"encoder.weight": np.ones(1)})


def test_pickles_are_refused_whatever_their_name():
    with zipfile.ZipFile("new.pth", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps({}))
    Path("old.safetensors").write_bytes(pickle.dumps({}, protocol=2))
    for name in "new.pth", "old.safetensors":
        assert "is a pickle" in refusal(load_pretrained, name)


@pytest.mark.parametrize("length", [0, 100, -1])
def test_a_truncated_file_is_refused(length):
    save_file(state_dict(), path := Path("w.safetensors"))
    path.write_bytes(path.read_bytes()[:length])
    assert "not a whole safetensors file" in refusal(load_pretrained, path)


@pytest.fixture
def hub(monkeypatch):
    """A stand-in for the hub client, which serves the folder hub/."""

    def download(hub_id, name):
        if not Path("hub", hub_id, name).exists():
            raise client.failure("404 Client Error.\nMore lines")
        return f"hub/{hub_id}/{name}"

    client = types.SimpleNamespace(hf_hub_download=download, errors=errors)
    client.failure, client.try_to_load_from_cache = errors.EntryNotFoundError, lambda *_: None
    monkeypatch.setitem(sys.modules, "huggingface_hub", client)
    Path("hub/lab/net").mkdir(parents=True)
    save_file(state_dict(), "hub/lab/net/model.safetensors")
    return Path("hub/lab/net")


@pytest.mark.parametrize("source", ["lab/net", "hub/lab/net", "hub/lab/net/model.safetensors"])
def test_the_config_gives_the_inputs_statistics_and_the_architecture(hub, source):
    assert load_pretrained(source).std == (0.229, 0.224, 0.225)
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [2] * 3}}
    (hub / "config.json").write_text(json.dumps(config))
    found = load_pretrained(source)
    assert (found.mean, found.std) == ((0.5, 0.5, 0.5), (2, 2, 2))
    (hub / "config.json").write_text(json.dumps({"architecture": "resnetblur18"}))
    assert "this is a resnetblur18" in refusal(load_pretrained, source)


@pytest.mark.parametrize("name", ["", "model.safetensors"])
def test_an_exports_own_statistics_come_before_a_config_beside_it(hub, name):
    save_file(state_dict(), hub / "model.safetensors", {"mean": "[0.25]", "std": "[4]"})
    (hub / "config.json").write_text('{"mean": [0.5], "std": [2]}')
    assert load_pretrained(hub / name).std == (4, 4, 4)


def hugging_faces(name):
    """A torchvision name, as `ResNetForImageClassification` of the transformers library has it."""
    for pattern, replacement in (
        (r"^fc", "classifier.1"),
        (r"^(conv|bn)1", r"resnet.embedder.embedder.\g<1>"),
        (r"downsample\.(\d)", lambda m: "shortcut." + ("conv", "bn")[int(m[1])]),
        (r"(conv|bn)(\d)", lambda m: f"layer.{int(m[2]) - 1}.{m[1]}"),
        (r"^layer(\d)", lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}.layers"),
    ):
        name = re.sub(pattern, replacement, name)
    return name.replace(".conv.", ".convolution.").replace(".bn.", ".normalization.")


def test_hugging_faces_names_and_files_give_the_same_weights(hub):
    tensors, expected = state_dict(), load_pretrained("lab/net").variables
    renamed = {hugging_faces(name): tensor for name, tensor in tensors.items()}
    assert "resnet.encoder.stages.1.layers.0.shortcut.normalization.running_var" in renamed
    save_file(renamed, hub / "model.safetensors")
    (hub / "config.json").write_text('{"model_type": "resnet", "hidden_act": "relu"}')
    (hub / "preprocessor_config.json").write_text('{"image_std": [0.5, 0.5, 0.5]}')
    found = load_pretrained("lab/net")
    jax.tree.map(assert_array_equal, found.variables, expected)
    assert found.std == (0.5, 0.5, 0.5)
    (hub / "config.json").write_text('{"downsample_in_bottleneck": true}')
    assert "downsample_in_bottleneck" in refusal(load_pretrained, "lab/net")


@pytest.mark.parametrize("failure", [errors.LocalEntryNotFoundError, ConnectionError])
def test_an_unreachable_config_is_not_taken_for_an_absent_one(hub, failure):
    sys.modules["huggingface_hub"].failure = failure
    assert "config.json, which says how to normalise" in refusal(load_pretrained, "lab/net")


def test_a_config_that_is_known_to_be_absent_needs_no_network(hub):
    client = sys.modules["huggingface_hub"]
    client.failure = errors.LocalEntryNotFoundError
    client.try_to_load_from_cache = lambda *_: object()
    assert load_pretrained("lab/net").std == (0.229, 0.224, 0.225)


@pytest.mark.parametrize(
    "text", ['{"mean": [null, 1, 1]}', '{"std": [0, 1, 1]}', '{"std": 1}', "{"]
)
def test_a_broken_config_is_named(hub, text):
    (hub / "config.json").write_text(text)
    assert "its config.json" in refusal(load_pretrained, hub)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("weights/w.safetensors", "there is no file"),
        ("resnet18", "there is no file"),
        ("hub", "this folder has no model.safetensors"),
        ("lab/other", "the hub gave no model.safetensors for this id (404 Client Error)"),
    ],
)
def test_a_source_that_is_not_there(hub, source, words):
    assert words in refusal(load_pretrained, source)


def test_a_missing_hub_client_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install 'holdover[hub]'" in refusal(load_pretrained, "timm/resnet18.a1_in1k")


def test_a_frozen_backbone_keeps_its_bits_and_the_run_outlives_the_weights_file():
    tensors = state_dict()
    save_file(tensors, "weights.safetensors")
    images = ("data=digits", "data.size=16", "data.channels=3", "batch_size=256", "epochs=1")
    model = ("model.pretrained=weights.safetensors", "model.freeze=true")
    first = holdover.train("experiment=images", *images, *model)
    Path("weights.safetensors").unlink()
    run = holdover.resume(first.path, "epochs=2")
    assert_array_equal(run.buffers.layer2_0.bn1.var, tensors["layer2.0.bn1.running_var"])
    assert_array_equal(run.params["conv1"]["kernel"], tensors["conv1.weight"].transpose(2, 3, 1, 0))
    assert_allclose(run.buffers.normalizer.mean, [0.485, 0.456, 0.406], rtol=1e-6)
    assert not np.array_equal(run.params["head"]["kernel"], first.params["head"]["kernel"])


def test_the_stages_after_the_frozen_ones_learn():
    save_file(state_dict(), "weights.safetensors")
    images = ("data=digits", "data.channels=3", "batch_size=256", "epochs=1")
    model = ("model.pretrained=weights.safetensors", "model.freeze=layer3")
    run, before = holdover.train("experiment=images", *images, *model), load(state_dict()).variables
    for collection, layers in before.items():
        changed = {
            name
            for name, layer in layers.items()
            if not jax.tree.all(
                jax.tree.map(np.array_equal, layer, run.variables[collection][name])
            )
        }
        assert changed - {"head"} == {"layer4_0", "layer4_1"}
