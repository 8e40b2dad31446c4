"""Reading Darknet's cfg and weights files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import holdover
from holdover.data.preprocessing import Frame
from holdover.models.darknet.cfg import guess_dialect, read_sections
from holdover.models.darknet.network import Darknet
from holdover.models.darknet.shapes import infer_layers
from holdover.models.darknet.weights import read_weights

NET = "[net]\nheight=4\nwidth=6\nchannels=3\n"
TINY = f"""{NET}[convolutional]
filters=2
size=3
pad=1
batch_normalize=1
activation=leaky
[maxpool]
stride=2
[connected]
output=3
[softmax]
"""
TINY_WEIGHTS = 2 * (4 + 27) + 3 * (1 + 12)
# Every layer that the oracle can run, with odd sizes and shortcuts between unlike shapes.
MIXED = """[net] height=13 width=10 channels=3
[conv] filters=6 size=3 pad=1 batch_normalize=1 activation=selu
[conv] filters=6 size=3 pad=1 groups=6 activation=stair
[maxpool] size=3 stride=2  [maxpool] size=2 stride=1
[conv] filters=8 size=1 groups=2  [dropout]
[upsample] stride=2 scale=0.5  [conv] filters=4 size=2 stride=2 activation=plse
[shortcut] from=-2 alpha=0.5 beta=2  [route] layers=-1,4  [activation] activation=lhtan
[gru] output=5 batch_normalize=1  [gru] output=7 tanh=1
[connected] output=28 batch_normalize=1 activation=loggy
[detection] classes=2 side=2 num=1 coords=4 softmax=1
[softmax] groups=2 temperature=0.5""".replace(" ", "\n")


def write_weights(values, version=(0, 2, 0), seen=8, path="model.weights"):
    Path(path).write_bytes(np.int32(version).tobytes() + bytes(seen) + np.float32(values).tobytes())
    return Path(path)


def layers_of(text, dialect="pjreddie"):
    return infer_layers(read_sections(text, "model.cfg"), dialect)


@pytest.fixture
def tiny_import(cli):
    def start(text=TINY, count=TINY_WEIGHTS, *flags):
        Path("model.cfg").write_text(text)
        write_weights(np.linspace(0.1, 1, count))
        return cli("import-darknet", "model.cfg", "model.weights", "--out", "run", *flags)

    return start


def test_yolo_fastest_finds_darknets_six_boxes_after_a_move(real_data, cli):
    folder = real_data("darknet")
    files = [folder / f"yolo-fastest-1.1.{suffix}" for suffix in ("cfg", "weights")]
    flags = ("--names", folder / "coco.names", "--dialect", "pjreddie")
    assert "pjreddie" in cli("import-darknet", *files, *flags, "--out", "first").err
    shutil.move("first", "moved")
    (found,) = json.loads(
        cli("predict", "moved", folder / "dog.jpg", "--json", "--draw", "out").out
    )
    wanted = [
        ("dog", 0.608, 115, 190, 406, 508),
        ("bicycle", 0.596, 237, 185, 592, 437),
        ("car", 0.542, 469, 73, 656, 162),
        ("bicycle", 0.428, 105, 186, 425, 506),
        ("car", 0.373, 631, 121, 686, 171),
        ("cat", 0.282, 108, 227, 369, 525),
    ]
    for box, (label, score, *corners) in zip(found["boxes"], wanted, strict=True):
        assert (box["label"], box["score"]) == (label, pytest.approx(score, abs=0.01))
        assert_allclose(box["xyxy"], corners, atol=2)
    assert Image.open("out/dog.png").size == (768, 576)


@pytest.mark.skipif(not Path("/usr/lib/darknet").is_dir(), reason="needs Debian's darknet")
def test_every_layer_matches_the_oracle(root):
    Path("mixed.cfg").write_text(MIXED)
    script = root / "experiments" / "benchmarks" / "darknet_parity.py"
    done = subprocess.run([sys.executable, script, "mixed.cfg"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_import_is_an_ordinary_run(tiny_import, cli):
    Path("names").write_text("crane\r\nréveil\r\ncrane\r\n\r\n", "cp1252")
    assert "pjreddie, because" in tiny_import(TINY, TINY_WEIGHTS, "--names", "names").err
    run, values = holdover.load("run", checkpoint="best"), np.linspace(0.1, 1, TINY_WEIGHTS)
    assert_allclose(run.buffers.convolutional0.mean, values[4:6], rtol=1e-6)
    assert "convolutional0.var" in cli("inspect", "run").out
    Image.new("L", (30, 11), 200).save("photo.png")
    (found,) = json.loads(cli("predict", "run", "photo.png", "--json").out)
    assert list(found["probabilities"]) == ["crane", "réveil", "crane (2)"]
    assert sum(found["probabilities"].values()) == pytest.approx(1)
    assert "takes no --draw" in cli("predict", "run", "photo.png", "--draw", "out").refusal()
    assert all("imported" in cli(command, "run").refusal() for command in ("resume", "eval"))
    assert "already holds a run" in tiny_import().refusal()


@pytest.mark.parametrize(
    ("version", "seen", "kernel"),
    [
        ((0, 1, 0), 4, [[2, 5], [3, 6], [4, 7]]),
        ((0, 2, 5), 8, [[2, 5], [3, 6], [4, 7]]),
        ((1001, 0, 0), 4, [[2, 3], [4, 5], [6, 7]]),
    ],
)
def test_the_header_sets_the_counters_size_and_a_connected_layers_order(version, seen, kernel):
    layers = layers_of("[net]\ninputs=3\n[connected]\noutput=2\nbatch_normalize=1")
    found = read_weights(write_weights(np.arange(14), version, seen), layers)
    assert_array_equal(found["params"]["connected0"]["kernel"], kernel)
    assert_array_equal(found["batch_stats"]["connected0"]["var"], [12, 13])


def test_the_dialects_differ_in_batch_norm_and_in_the_grus_order():
    text, x = "[net]\ninputs=1\n[batchnorm]\n[activation]\nactivation=leaky", np.array([[-1.0]])
    for dialect, values, wanted in [
        ("pjreddie", [2, 1, 1e-5], 0.1 * -4 / (1e-5**0.5 + 1e-6)),
        ("alexeyab", [7, 2, 1, 1e-5], 0.1 * (7 - 4 / 2e-5**0.5)),
    ]:
        layers = layers_of(text, dialect)
        found = Darknet(layers, dialect).apply(read_weights(write_weights(values), layers), x)
        assert found.item() == pytest.approx(wanted, rel=1e-5)
    for dialect, first in ("pjreddie", "state_z"), ("alexeyab", "input_z"):
        layers = layers_of("[net]\ninputs=1\n[gru]", dialect)
        assert (
            read_weights(write_weights(range(12)), layers)["params"]["gru0"][first]["kernel"] == 1
        )


def test_a_crnn_loads_in_order_and_carries_its_state():
    layers = layers_of("[net]\ninputs=1\n[crnn]\nactivation=linear\nshortcut=1")
    bias_and_centre = [(1, 2), (0, 3), (5, 10)]  # of the input, self and output convolutions
    values = [[bias, 0, 0, 0, 0, centre, 0, 0, 0, 0] for bias, centre in bias_and_centre]
    variables, model = read_weights(write_weights(values), layers), Darknet(layers, "pjreddie")
    first, states = model.apply(variables, np.ones((1, 1)), method="step")
    second, _ = model.apply(variables, np.ones((1, 1)), states, method="step")
    assert (first.item(), second.item()) == (10 * 3 + 5, 10 * (3 + 3 + 3 * 3) + 5)


def test_the_forks_route_groups_and_scale_x_y():
    text = """[net] height=1 width=2 channels=12 [activation]
    [route] layers=-1 groups=2 group_id=1 [yolo] classes=1 num=2 mask=1 anchors=9,9,1,0.5
    scale_x_y=1.2""".replace(" ", "\n")
    assert guess_dialect(read_sections(text, "cfg"), (0, 2, 0))[0] == "alexeyab"
    x = np.zeros((1, 1, 2, 12))
    x[0, 0, 1, 6:] = np.log([3, 1, 2, 1, 1, 3])
    model = Darknet(layers_of(text, "alexeyab"), "alexeyab")
    boxes, scores = jax.device_get(jax.jit(lambda x: model.apply({}, x, method="boxes"))(x))
    assert_allclose(boxes[0, 1], [(1 + 0.75 * 1.2 - 0.1) / 2, 0.5, 1, 0.5], rtol=1e-6)
    assert_allclose(scores[0, 1], [0.5 * 0.75], rtol=1e-6)


def test_new_coords_takes_the_layer_before_as_it_is():
    text = """[net] height=1 width=2 channels=6 [activation] activation=logistic
    [yolo] classes=1 num=1 anchors=1,0.5 scale_x_y=2 new_coords=1""".replace(" ", "\n")
    x = np.zeros((1, 1, 2, 6))
    x[0, 0, :, 4], x[0, 0, 1, :3] = [-20, 0], np.log([3, 1, 3])
    model = Darknet(layers_of(text, "alexeyab"), "alexeyab")
    boxes, scores = jax.device_get(jax.jit(lambda x: model.apply({}, x, method="boxes"))(x))
    assert_allclose(boxes[0, 1], [(1 + 2 * 0.75 - 0.5) / 2, 0.5, 4 * 0.75**2 / 2, 0.5], rtol=1e-6)
    assert_allclose(scores[0, :, 0], [0, 0.25], atol=1e-8)


@pytest.mark.parametrize(
    "option",
    [
        "xnor=1",
        "dilation=2",
        "stride_x=2",
        "share_index=0",
        "activation=hard_mish",
        "activation=gelu",
    ],
)
def test_no_refusal_advises_a_change_to_the_model(option):
    with pytest.raises(holdover.UserError, match=r"not supported; [^;?]* cannot be imported$"):
        layers_of(f"{NET}[conv]\n{option}", "alexeyab")


def test_each_fit_places_the_photo_and_finds_the_way_back():
    photo = np.float32([[0, 0.25, 0.5, 0.75, 1]] * 2)[..., None]
    rows = {
        "letterbox": [[0.5] * 3, [0, 0.5, 1], [0.5] * 3],
        "stretch": [[0, 0.5, 1]] * 3,
        "crop": [[1 / 3, 0.5, 2 / 3]] * 3,
    }
    for fit, wanted in rows.items():
        assert_allclose(Frame.of(photo.shape, (3, 3), fit).apply(photo)[..., 0], wanted, atol=1e-6)
    middle_row = np.array([[0.5, 0.5, 1, 1 / 3]])
    assert_allclose(Frame.of((2, 5), (3, 3), "letterbox").restore(middle_row), [[0.5, 0.5, 1, 1]])


def test_line_ends_marks_comments_and_spaces_make_no_difference(tiny_import):
    untidy = TINY.replace("=", " = ").replace("leaky", "leaky  # slope 0.1\nfilters=9")
    untidy = "\ufeff; a note\n" + untidy.replace("[maxpool]", "\n [max] ; pool")
    assert tiny_import(untidy.replace("\n", "\r\n")).code == 0
    found, wanted = holdover.load("run").model.layers, layers_of(TINY)
    assert [(a.options, a.shape) for a in found] == [(b.options, b.shape) for b in wanted]


@pytest.mark.parametrize(
    ("lines", "line", "cause"),
    [
        ("[region]", 5, "[region] is not supported"),
        ("[conv] xnor=1", 6, "xnor=1 is not supported"),
        ("[conv] dilation=1 filter=4", 7, "did you mean filters"),
        ("[conv] activation=laeky", 6, "did you mean leaky"),
        ("[conv] activation=mish", 6, "needs --dialect alexeyab"),
        ("[conv] filters=4.5", 6, "whole number"),
        ("[conv] stride=0", 6, "1 or more"),
        ("[conv] size=9", 5, "too small"),
        ("[conv] groups=2", 6, "groups must divide"),
        ("[conv] [route] layers=1", 7, "layers before this one"),
        ("[conv] [max] stride=2 [route] layers=0,1", 9, "cannot join 4x6x1 and 2x3x1"),
        ("[conv] [yolo] anchors=1,1", 6, "needs filters=25"),
        ("[conv] filters", 6, "expected key=value"),
        ("[conv] filters=1000000000", 5, "past the limit"),
        ("[upsample] stride=100000", 5, "past the limit"),
    ],
)
def test_a_fault_in_a_cfg_is_refused_with_its_line(lines, line, cause, tiny_import):
    refusal = tiny_import(NET + lines.replace(" ", "\n"), 1, "--dialect", "pjreddie").refusal()
    assert f"model.cfg, line {line}:" in refusal
    assert cause in refusal
    assert not Path("run").exists()


def test_weights_of_another_size_are_refused_with_the_layer_and_both_sizes(tiny_import):
    short, long = (tiny_import(TINY, TINY_WEIGHTS + more).refusal() for more in (-1, 2))
    assert "layer 2 ([connected], line 13), which needs 156 bytes and finds 152" in short
    assert "goes on for 8 bytes after layer 2" in long
    assert "needs 424 bytes, and it has 432" in long
    with pytest.raises(holdover.UserError, match=r"layer 0 .* negative variance"):
        read_weights(write_weights(-np.ones(TINY_WEIGHTS)), layers_of(TINY))


def test_damaged_cfgs_and_headers_are_refused_or_make_the_planned_shapes():
    rng, accepted = np.random.default_rng(0), 0
    odd = ["", "0", "-1", "-9", "2", "3", "1e9", "nan", "inf", "x", "1,2", ",", "=", "[", "\0", "٣"]
    for _ in range(400):
        lines = MIXED.splitlines()
        at = rng.integers(len(lines))
        key, other = lines[at].partition("=")[0], lines[rng.integers(len(lines))]
        lines[at] = rng.choice([f"{key}={rng.choice(odd)}", other, lines[at][:-1], ""])
        try:
            layers = layers_of("\n".join(lines))
        except holdover.UserError:
            continue
        if (accepted := accepted + 1) % 12 == 0:  # tracing is slow
            model, x = Darknet(layers, "pjreddie"), np.zeros((1, *layers[0].shape))
            found, _ = jax.eval_shape(model.init_with_output, jax.random.key(0), x)
            assert found.size == np.prod(layers[-1].shape)
    assert 50 < accepted < 350
    good = write_weights(np.ones(TINY_WEIGHTS)).read_bytes()
    for size in [*range(24), *rng.integers(24, len(good), 20)]:
        for damaged in good[:size], rng.bytes(12) + good[12:], good + bytes(size + 1):
            Path("model.weights").write_bytes(damaged)
            with pytest.raises(holdover.UserError):
                read_weights(Path("model.weights"), layers_of(TINY))
