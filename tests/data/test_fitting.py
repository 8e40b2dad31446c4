"""Letterboxed and cropped photos, with their boxes and masks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from holdover import data
from holdover.data.boxes import boxed_arrays, in_view, with_boxes
from holdover.data.masks import masked_arrays, with_masks
from holdover.report.average_precision import match
from holdover.tasks.diffuse.sampling import Originals
from holdover.tasks.segment.scores import count_pixels, mask_from

# A photo of 8x16 in upright stripes of 4 pixels, and what a model of 8x8 sees of it.
STRIPES = np.tile(np.repeat([0, 1, 2, 1], 4), (8, 1)).astype(np.uint8)
SEEN = {
    "crop": STRIPES[:, 4:12],
    "letterbox": np.pad(STRIPES[:4, ::2].astype(int), [(2, 2), (0, 0)], constant_values=-1),
}
WHOLE = {"size": 8, "val_fraction": 0, "test_fraction": 0}


@pytest.mark.parametrize("fit", SEEN)
def test_a_photo_keeps_its_shape_in_training_and_in_prediction(fit):
    photo = np.where(STRIPES == 1, 200, 0).astype(np.uint8)
    prepared = data.prepare(data.arrays(([photo], [0]), fit, labelled=False), fit=fit, **WHOLE)
    (pixels,) = prepared.train.take([0])[..., 0]
    assert_array_equal(pixels == 128, SEEN[fit] < 0)
    assert_array_equal(pixels > 128, SEEN[fit] == 1)
    stored = data.Preprocessing.from_json(prepared.preprocessing.to_json())
    assert_array_equal(data.convert_arrays([photo], stored)[0, ..., 0], pixels)


@pytest.mark.parametrize("fit", SEEN)
def test_a_mask_follows_and_is_scored_on_the_whole_photo(fit):
    masked = masked_arrays(([100 * STRIPES], [STRIPES]), fit, None, ())
    prepared = with_masks(data.prepare(masked.source, fit=fit, **WHOLE), masked)
    assert_array_equal(prepared.train.labels[:][0], SEEN[fit])
    perfect, (frame,) = np.eye(3, dtype="f4")[SEEN[fit]], prepared.frames(prepared.train)
    lost = 4 * (fit == "crop")  # The crop cuts the last stripe off, which then counts as missed.
    wanted = np.pad(STRIPES[:, : 16 - lost], [(0, 0), (0, lost)])
    assert_array_equal(mask_from(perfect, frame, STRIPES.shape), wanted)
    assert count_pixels(perfect, prepared.train, 0)[2].tolist() == [32, 64 - 8 * lost, 32]


@pytest.mark.parametrize(
    ("fit", "wanted", "shown"),
    [
        ("letterbox", [[0.375, 0.375, 0.25, 0.25], [0.875, 0.5, 0.25, 0.5]], [0, 1]),
        ("crop", [[0.25, 0.25, 0.5, 0.5], [1.25, 0.5, 0.5, 1]], [0, -1]),
    ],
)
def test_boxes_follow_and_find_their_way_back(fit, wanted, shown):
    rows = np.array([[0, 0.375, 0.25, 0.25, 0.5], [1, 0.875, 0.5, 0.25, 1]])
    boxed = boxed_arrays(([STRIPES], [rows]), fit)
    prepared = with_boxes(data.prepare(boxed.source, fit=fit, **WHOLE), boxed)
    (labels,), (frame,) = prepared.train.labels, prepared.frames(prepared.train)
    assert_allclose(labels[:, 1:], wanted)
    assert in_view(labels)[:, 0].tolist() == shown
    assert_allclose(frame.restore(labels[:, 1:]), rows[:, 1:])


@pytest.mark.parametrize("fit", SEEN)
def test_the_mask_for_inpainting_follows_its_photo(fit):
    photo = np.where(STRIPES == 1, 200, 0).astype(np.uint8)
    originals = Originals.read([photo], [photo], None, data.Preprocessing(8, 8, 1, fit=fit))
    assert_array_equal(originals.masks[0, ..., 0], SEEN[fit] == 1)


def test_a_box_that_reaches_into_the_bars_is_scored_as_predict_reports_it():
    frame = data.Preprocessing(8, 8, 1, fit="letterbox").frame(STRIPES.shape)
    box, truth = np.array([[0.5, 0.25, 0.5, 0.5]]), np.array([[0, 0.5, 0.375, 0.5, 0.25]])
    found = match(box, np.ones((1, 1)), truth, extent=frame.extent)
    assert found.hits.all()
    assert_allclose(frame.restore(found.boxes), [[0.5, 0.25, 0.5, 0.5]])
