"""Darknet's cfg and weights files, and safetensors."""

import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from holdover.formats.text import read_text
from holdover.models import weights_file
from holdover.models.darknet.cfg import guess_dialect, read_sections
from holdover.models.darknet.shapes import infer_layers
from holdover.models.darknet.weights import read_header, read_weights

CFG, WEIGHTS = Path("net.cfg"), Path("net.weights")


def write_cfg(rng, retyped):
    """The shape that each layer must have, by Darknet's formulas, and the convolution's size."""
    side, channels, size, stride, classes = rng.integers([8, 1, 1, 1, 1], [20, 4, 4, 3, 4]).tolist()
    filters, anchors = 5 + classes, {"anchors": "3,4, 5,6", "num": 2, "mask": 1}
    window = {"size": size, "stride": stride, "pad": 1}
    sections = {
        "net": {"height": side, "width": side, "channels": channels, "momentum": 0.9},
        rng.choice(["convolutional", "conv"]): {"filters": filters, "batch_normalize": 1, **window},
        "maxpool": {"size": 2, "stride": 2},
        "upsample": {"stride": 3},
        "route": {"layers": rng.choice([-3, 0])},
        "shortcut": {"from": -4, "activation": "linear"},
        "yolo": {"classes": classes, **anchors},
    }
    lines = []
    for kind, options in sections.items():
        equals = rng.choice(["=", " = "])
        lines += [rng.choice(["", "# réseau", "; old=1"]), f"[{kind}]"]
        lines += [f"{key}{equals}{options[key]}" for key in rng.permutation(list(options))]
    CFG.write_bytes(retyped(rng, lines))
    out = (side + size // 2 * 2 - size) // stride + 1
    sides = [out, (out + 1) // 2, (out + 1) // 2 * 3, out, out, out]
    return [(side, side, channels), *((n, n, filters) for n in sides)], size


def write_darknet(rng, retyped):
    shapes, size = write_cfg(rng, retyped)
    channels, filters = shapes[0][2], shapes[1][2]
    arrays = {name: rng.random(filters, "f4") for name in ("bias", "scale", "mean", "var")}
    kernel = rng.random((filters, channels, size, size), "f4")
    # From version 0.2 on, the count of images seen has 64 bits.
    header = [struct.pack("<4i", 0, 1, 0, 64), struct.pack("<3iq", 0, 2, 5, 64)][rng.integers(2)]
    WEIGHTS.write_bytes(header + b"".join(a.tobytes() for a in (*arrays.values(), kernel)))
    return shapes, arrays | {"kernel": np.einsum("oihw->hwio", kernel)}


def read_darknet():
    sections = read_sections(read_text(CFG, "CFG"), str(CFG))
    layers = infer_layers(sections, guess_dialect(sections, read_header(WEIGHTS).version)[0])
    return layers, read_weights(WEIGHTS, layers)


def test_a_darknet_model_reads_back(cases, retyped):
    for rng in cases(20):
        shapes, arrays = write_darknet(rng, retyped)
        layers, variables = read_darknet()
        assert [layer.shape for layer in layers] == shapes
        found = variables["params"]["convolutional0"] | variables["batch_stats"]["convolutional0"]
        np.testing.assert_equal(found, arrays)


def test_a_damaged_darknet_file_is_named(cases, retyped, assert_damage_is_explained):
    for rng in cases(5):
        write_darknet(rng, retyped)
        assert_damage_is_explained(rng, WEIGHTS, read_darknet)
        # A cfg that is still sound no longer fits its weights, and either file may be to blame.
        assert_damage_is_explained(rng, CFG, read_darknet, name="net.", blows=40)


def write_safetensors(rng, retyped):
    types = [np.float16, np.float32, np.float64, np.int64, ml_dtypes.bfloat16]
    tensors = {
        name: rng.normal(0, 9, rng.integers(1, 4, rng.integers(1, 5))).astype(rng.choice(types))
        for name in ("conv1.weight", "bn1.running_mean", "tête.bias")
    }
    config = {"architecture": "resnet18", "mean": rng.random(3).tolist()}
    Path("résnet").mkdir()
    save_file(tensors, "résnet/model.safetensors")
    Path("résnet/config.json").write_bytes(retyped(rng, json.dumps(config, indent=2).splitlines()))
    return tensors, config


def test_safetensors_read_back(cases, retyped):
    for rng in cases():
        written = write_safetensors(rng, retyped)
        np.testing.assert_equal(weights_file.read_weights("résnet"), written)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_damaged_safetensors_are_named(name, cases, retyped, assert_damage_is_explained):
    for rng in cases():
        write_safetensors(rng, retyped)
        file = Path("résnet", name)
        assert_damage_is_explained(
            rng, file, lambda: weights_file.read_weights("résnet"), name="résnet"
        )
