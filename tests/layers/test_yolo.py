"""The [yolo] loss against its formulas, written out box by box, and against Darknet's gradient."""

import math
import subprocess
import sys
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from holdover.errors import UserError
from holdover.layers import Yolo, YoloLoss
from holdover.models.darknet.network import from_cfg
from holdover.models.darknet.weights import read_weights

ANCHORS = ((0.2, 0.3), (0.5, 0.4), (0.9, 0.9))
# The first two share a cell and an anchor, and the last one's best anchor is another layer's.
TRUTH = np.array(
    [
        [0, 0.1, 0.2, 0.2, 0.25],
        [1, 0.2, 0.3, 0.25, 0.3],
        [1, 0.9, 0.7, 0.4, 0.5],
        [0, 0.5, 0.6, 0.85, 0.8],
        [-1] * 5,
    ]
)
CASES = {
    "yolov3": ({}, {"ignore_thresh": 0.2}),
    "iou": ({}, {"iou_loss": "iou", "iou_thresh": 0.25, "class_weight": 0.5}),
    "giou": ({"scale_x_y": 1.2}, {"iou_loss": "giou", "objectness_weight": 2}),
    "diou": ({}, {"iou_loss": "diou", "box_weight": 3, "rescore": True}),
    "yolov7": ({"scale_x_y": 2, "new_coords": True}, {"iou_loss": "ciou", "iou_thresh": 0.2}),
    "mse with new_coords": ({"scale_x_y": 2, "new_coords": True}, {}),
}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def entropy(logit, target):
    return np.sum(-target * np.log(sigmoid(logit)) - (1 - target) * np.log(sigmoid(-logit)))


def measures(a, b):
    spans = [
        sorted([a[i] - a[i + 2] / 2, a[i] + a[i + 2] / 2, b[i] - b[i + 2] / 2, b[i] + b[i + 2] / 2])
        for i in (0, 1)
    ]
    width, height = (span[3] - span[0] for span in spans)
    common = max(a[2] + b[2] - width, 0) * max(a[3] + b[3] - height, 0)
    union = a[2] * a[3] + b[2] * b[3] - common
    iou = common / union
    diou = iou - ((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2) / (width**2 + height**2)
    v = 4 / math.pi**2 * (math.atan(b[2] / b[3]) - math.atan(a[2] / a[3])) ** 2
    giou = iou - (width * height - union) / (width * height)
    return {"iou": iou, "giou": giou, "diou": diou, "ciou": diou - v * v / (1 - iou + v + 1e-30)}


def by_formula(layer, loss, logits):
    rows, columns = logits.shape[:2]
    truths, terms, scale = TRUTH[TRUTH[:, 0] >= 0], np.zeros(3), layer.scale_x_y
    for row, column, place in product(range(rows), range(columns), range(len(layer.mask))):
        t, anchor = logits[row, column].reshape(-1, 7)[place], np.array(ANCHORS[layer.mask[place]])
        centre = (sigmoid(t[:2]) * scale - (scale - 1) / 2 + (column, row)) / (columns, rows)
        guess = [
            *centre,
            *anchor * (4 * sigmoid(t[2:4]) ** 2 if layer.new_coords else np.exp(t[2:4])),
        ]
        own = []
        for label, x, y, w, h in truths:
            fits = [measures((0, 0, w, h), (0, 0, *other))["iou"] for other in ANCHORS]
            is_fit = (
                np.argmax(fits) == layer.mask[place] or fits[layer.mask[place]] > loss.iou_thresh
            )
            if not (is_fit and (int(x * columns), int(y * rows)) == (column, row)):
                continue
            found = measures(guess, (x, y, w, h))
            own.append((label, found["iou"]))
            if loss.iou_loss != "mse":
                terms[0] += 1 - found[loss.iou_loss]
                continue
            offset = (np.array([x * columns - column, y * rows - row]) + (scale - 1) / 2) / scale
            error = t[2:4] - np.log((w, h) / anchor)
            if layer.new_coords:
                error = sigmoid(t[2:4]) - np.sqrt((w, h) / anchor / 4)
            terms[0] += (2 - w * h) * (entropy(t[:2], offset) + error @ error / 2)
        if own:
            terms[1] += entropy(t[4], max(iou for _, iou in own) if loss.rescore else 1)
            terms[2] += entropy(t[5:], np.isin([0, 1], [label for label, _ in own]) * 1)
        elif all(measures(guess, truth[1:])["iou"] <= loss.ignore_thresh for truth in truths):
            terms[1] += entropy(t[4], 0)
    return terms * (loss.box_weight, loss.objectness_weight, loss.class_weight)


@pytest.mark.parametrize("case", CASES)
def test_the_loss_matches_the_formulas_and_its_gradient_their_finite_differences(case):
    layer, loss = Yolo(2, ANCHORS, (0, 1), **CASES[case][0]), YoloLoss(**CASES[case][1])
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 0.7, (2, 3, 14))

    def total(x):
        terms = loss(layer, x[None], TRUTH[None, :, 1:], TRUTH[None, :, 0].astype(int))
        return sum(terms)[0], terms

    gradient, terms = jax.jit(jax.grad(total, has_aux=True))(logits)
    assert_allclose(np.ravel(terms), by_formula(layer, loss, logits), rtol=1e-5)
    for direction in rng.normal(size=(4, *logits.shape)):
        ahead, behind = (by_formula(layer, loss, logits + h * direction) for h in (1e-6, -1e-6))
        slopes = (ahead - behind) / 2e-6
        if loss.rescore:  # The target is held constant, so only its own logit moves that term.
            own = direction * (np.arange(14) % 7 == 4)
            ahead, behind = (by_formula(layer, loss, logits + h * own) for h in (1e-6, -1e-6))
            slopes[1] = (ahead - behind)[1] / 2e-6
        assert np.sum(gradient * direction) == pytest.approx(slopes.sum(), rel=1e-4, abs=1e-4)


def test_an_empty_image_and_extreme_logits_give_a_finite_gradient():
    layer, loss = Yolo(2, ANCHORS, (0, 1)), YoloLoss("ciou", rescore=True)
    rows = np.stack([-np.ones_like(TRUTH), TRUTH, TRUTH])
    logits = np.array([0.0, 200, -200]).reshape(3, 1, 1, 1) * np.ones((2, 3, 14))

    def total(x):
        each = sum(loss(layer, x, rows[..., 1:], rows[..., 0].astype(int)))
        return each.sum(), each

    gradient, each = jax.jit(jax.grad(total, has_aux=True))(logits)
    assert each[0] == pytest.approx(12 * math.log(2))
    assert np.isfinite(gradient).all()


def test_wrong_options_are_named():
    with pytest.raises(UserError, match="did you mean ciou"):
        YoloLoss("ciuo")
    with pytest.raises(UserError, match="from 0 to 2"):
        Yolo(2, ANCHORS, (3,))


@pytest.mark.skipif(not Path("/usr/lib/darknet").is_dir(), reason="needs Debian's darknet")
def test_the_default_loss_has_the_gradient_of_pjreddies_darknet(root):
    text = """[net] batch=1 height=2 width=3 channels=3 learning_rate=1 momentum=0 decay=0
    [convolutional] filters=14 size=1 activation=linear
    [yolo] classes=2 num=3 mask=0,1 anchors=.6,.6,1.5,.8,2.7,1.8 ignore_thresh=.2"""
    Path("net.cfg").write_text("\n".join(text.split()))
    rng, truth = np.random.default_rng(0), TRUTH[None, 1:]
    Path("before").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + rng.random(56, "f4").data)
    image = rng.normal(0, 0.5, (1, 2, 3, 3))
    np.savez("batch.npz", images=image.transpose(0, 3, 1, 2), boxes=truth)
    script = root / "experiments" / "benchmarks" / "peers" / "darknet_step.py"
    command = [sys.executable, script, "net.cfg", "before", "batch.npz", "1", "after"]
    subprocess.run(command, check=True, capture_output=True)
    model = from_cfg(Path("net.cfg").read_text(), "pjreddie")
    before, after = (read_weights(Path(name), model.layers) for name in ("before", "after"))

    def total(variables):
        (logits, _), _ = model.apply(variables, image, method="outputs")
        layer, labels = model.yolo(model.layers[-1]), truth[..., 0].astype(int)
        return sum(YoloLoss(ignore_thresh=0.2)(layer, logits, truth[..., 1:], labels))[0]

    leaves = map(jax.tree.leaves, (before, after, jax.jit(jax.grad(total))(before)))
    for old, new, gradient in zip(*leaves, strict=True):
        assert_allclose(gradient, old - new, atol=1e-5)
