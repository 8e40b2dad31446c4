"""Average precision against pycocotools, and the pictures of boxes."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from holdover.report.average_precision import coco_means, match, precision_curves, voc_precision
from holdover.report.boxes import Box, drawn, report
from holdover.tasks.detect.outcomes import truths_of

SIDE = 10_000  # `report` rounds to a tenth of a pixel, which then changes no match.


def by_pycocotools(found, truths, crowds, classes):
    """Precision as [IoU, recall, class]."""

    def entry(image, label, left, top, width, height):
        box = {"bbox": [left, top, width, height], "area": width * height}
        return {"image_id": image, "category_id": int(label), **box}

    true = [
        entry(image, label, *SIDE * np.array([x - w / 2, y - h / 2, w, h])) | {"iscrowd": kind}
        for kind, images in enumerate([truths, crowds])
        for image, rows in enumerate(images)
        for label, x, y, w, h in rows
    ]
    guessed = [
        entry(image, label, left, top, right - left, bottom - top) | {"score": score}
        for image, boxes in enumerate(found)
        for label, score, (left, top, right, bottom) in boxes
    ]
    known = COCO()
    known.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": [own | {"id": number} for number, own in enumerate(true, start=1)],
    }
    known.createIndex()
    scoring = COCOeval(known, known.loadRes(guessed), "bbox")
    for stage in scoring.evaluate, scoring.accumulate, scoring.summarize:
        stage()
    return scoring.stats[:2], scoring.eval["precision"][..., 0, -1]


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_is_that_of_pycocotools_on_what_predict_reports(seed):
    rng, truths, crowds, found, matches = np.random.default_rng(seed), [], [], [], []
    for count in (0, 1, 5, 30, 12):
        true = np.column_stack(
            [rng.uniform(0.2, 0.8, (count, 2)), rng.uniform(0.05, 0.3, (count, 2))]
        )
        labels = rng.integers(0, 3, count)  # Class 3 has no true box, and class 2 no guess.
        near = true.repeat(3, 0) + rng.normal(0, 0.012, (3 * count, 4))
        stray = np.column_stack([rng.random((150, 2)), rng.uniform(0.01, 0.1, (150, 2))])
        boxes = np.concatenate([near, stray])
        scores = rng.random((len(boxes), 4)) * 0.5
        scores[range(3 * count), labels.repeat(3)] *= 2
        scores = scores.round(2) * [1, 1, 0, 1]  # Rounding makes ties.
        truths.append(np.column_stack([labels, true]))
        found.append(report(boxes, scores, range(4), (SIDE, SIDE), 0.001))
        crowds.append(np.column_stack([[0, 0, 1], rng.uniform(0.3, 0.55, (3, 4))]))
        ignored = np.column_stack([crowds[-1], np.ones(3)])
        matches.append(match(boxes, scores, np.vstack([truths[-1], -np.ones(5)]), ignored))
    assert sum(own.is_excused[:, 0].sum() for own in matches) > 100
    (mean, mean50), precision = by_pycocotools(found, truths, crowds, 4)
    curves = precision_curves(matches)
    assert 0.05 < mean < mean50 < 0.7
    assert coco_means(curves) == pytest.approx({"map": mean, "map50": mean50}, abs=1e-6)
    assert list(curves) == [0, 1, 2]
    for label, curve in curves.items():
        np.testing.assert_allclose(curve, precision[..., label], atol=1e-6)


@pytest.mark.parametrize(("is_crowd", "wanted"), [(0, 1 / 2), (1, 1)])
def test_a_difficult_object_excuses_the_boxes_that_fit_it_and_a_crowd_those_inside(
    is_crowd, wanted
):
    """The two strongest boxes fit the ignored object, the third lies in it, and the last hits."""
    true, ignored = (
        np.array([[0, 0.8, 0.8, 0.2, 0.2]]),
        np.array([[0, 0.3, 0.3, 0.4, 0.4, is_crowd]]),
    )
    boxes = np.array(
        [[0.2, 0.3, 0.21, 0.4], [0.4, 0.3, 0.21, 0.4], [0.3, 0.3, 0.1, 0.1], true[0, 1:]]
    )
    boxes[:2, 0] += 0.005, -0.005
    scores = np.array([0.9, 0.8, 0.7, 0.6])
    assert (
        coco_means(precision_curves([match(boxes, scores[:, None], true, ignored)]))["map50"]
        == wanted
    )
    assert voc_precision([boxes], [scores], [true[:, 1:]], [ignored]) == wanted


def test_no_label_covers_another_or_lies_under_an_outline():
    photo = np.full((200, 300, 3), 255, np.uint8)

    def ink(*corners):
        picture = drawn(photo, [Box("cell", 0.5, xyxy) for xyxy in corners], ["cell"])
        return np.count_nonzero(picture.max(-1) < 128)

    crowd = [(50, 50, 200, 150), (52, 45, 190, 140), (55, 52, 204, 149), (-5, 0, 70, 44)]
    assert ink(*crowd) == 4 * ink(crowd[0]) > 0


def test_a_class_that_the_model_lacks_has_an_ap_of_0():
    labels = np.array([[[0, 0.2, 0.2, 0.1, 0.1], [1, 0.7, 0.7, 0.1, 0.1]]])
    truths, classes = truths_of(labels, [np.zeros((0, 6))], ["motorbike", "Cat"], ["cat", "dog"])
    assert classes == ("cat", "dog", "motorbike")
    found = match(labels[0, 1:, 1:], np.array([[0.9, 0]]), truths.boxes[0])
    assert coco_means(precision_curves([found]))["map50"] == pytest.approx((1 + 0) / 2)
