"""From photos with Darknet's label files to a detector, and the recurrent classifiers."""

import json
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import holdover
from holdover.data.boxes import labelled_photos
from holdover.report.average_precision import voc_precision
from holdover.report.boxes import suppress
from holdover.tasks.vision.augment import Augmentation


def paint(folder, count=120):
    """Wide photos, each with a red or a blue rectangle."""
    rng = np.random.default_rng(0)
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "classes.txt").write_text("red\nblue\n")
    for number in range(count):
        x, y, label = rng.integers(0, 24), rng.integers(0, 12), number % 2
        pixels = rng.integers(0, 20, (24, 48, 3), np.uint8)
        pixels[y : y + 12, x : x + 24, 2 * label] = 255
        Image.fromarray(pixels).save(Path(folder, f"{number}.png"))
        Path(folder, f"{number}.txt").write_text(f"{label} {(x + 12) / 48} {(y + 6) / 24} .5 .5\n")
    return folder


class Small(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.Dense(12)(nn.relu(nn.Dense(64)(images.reshape(len(images), -1))))


def test_a_detector_learns_and_reports_boxes_in_the_photos_own_pixels():
    settings = ["experiment=wbc_detect", f"data.path={paint('photos')}", "data.size=8"]
    settings += ["data.normalize=false"]  # it would blow the green channel up to pure noise
    settings += ["detection.side=1", "augment={turn:false,shift:0,zoom:0}", "eval.every=75"]
    settings += ["schedule.base_lr=0.003", "schedule.horizon=150epochs", "checkpoint.every=75"]
    run = holdover.train(*settings, "epochs=150", model=Small())
    scores = run.evaluate()
    assert scores["ap50"] == run.metrics.test_ap50.iloc[-1] > 0.9
    assert scores["mean_box_ap50"] < 0.5
    (box, *_), truth = run.predict("photos/1.png")[0], np.loadtxt("photos/1.txt")
    x, y = truth[1:3] * (48, 24)
    assert box.label == "blue"
    assert_allclose(box.xyxy, [x - 12, y - 6, x + 12, y + 6], atol=4)
    assert run.predict(np.zeros((2, 9, 9, 3)), threshold=1) == [[], []]
    Path("photos/1.txt").write_text("1 .5 .5 .5 .5")
    with pytest.raises(holdover.UserError, match="not those that the run began with"):
        holdover.resume(run.path, "epochs=151", model=Small())


def test_a_letterboxed_detector_reports_and_lists_boxes_in_the_photos_own_frame():
    settings = ["experiment=wbc_detect", f"data.path={paint('photos', 20)}", "data.size=8"]
    settings += ["detection.side=1", "detection.num=1", "data.fit=letterbox", "epochs=1"]

    class Fixed(nn.Module):
        """It is sure of one box, on the left half of the middle quarter of its input's rows."""

        @nn.compact
        def __call__(self, images):
            answer = np.float32([[9, 0, 1, 0.25, 0.5, 0.5**0.5, 0.5]])
            return answer + 0 * nn.Dense(7)(images.mean((1, 2)))

    run = holdover.train(*settings, model=Fixed())
    assert_allclose(run.predict("photos/1.png")[0][0].xyxy, [0, 6, 24, 18])
    columns = run.evaluation([], False).outcomes.columns()
    assert_allclose([columns[key][0] for key in "xywh"], [0.25, 0.5, 0.5, 0.5], atol=1e-6)


def test_predict_draws_every_photo_and_never_over_one(cli):
    settings = ("experiment=wbc_detect", "model=lenet", "data.size=16", "epochs=1")
    run = holdover.train(*settings, f"data.path={paint('photos', 12)}")
    paint("photos/more", 1)
    found = json.loads(cli("predict", run.path, "photos", "--json", "--draw", "out").out)
    assert [list(image) for image in found] == [["path", "boxes"]] * 13
    assert Path("out/0.png").exists()
    assert Path("out/more/0.png").exists()
    for _ in range(2):
        assert (
            len(
                json.loads(cli("predict", run.path, "photos", "--json", "--draw", "photos/out").out)
            )
            == 13
        )
    assert "would replace" in cli("predict", run.path, "photos/more", "--draw", "photos").refusal()
    assert "choose another" in cli("predict", run.path, "photos", "--draw", "photos").refusal()
    assert "0 to 1" in cli("predict", run.path, "photos", "--threshold", "25").refusal()


@pytest.mark.parametrize(
    "text", ["\ufeff1\t0.5 0.25 .5 5e-1\r\n\r\n", "1;0,5;0,25;0,5;0,5", "1,0.5,0.25,0.5,0.5"]
)
def test_a_label_file_reads_the_same_however_it_was_saved(text):
    Path(paint("photos", 2), "0.txt").write_text(text)
    Path("photos/1.txt").write_text("")
    source, boxes, _ = labelled_photos("photos")
    assert source.classes == ("red", "blue")
    assert_array_equal(boxes["0.png"], [[1, 0.5, 0.25, 0.5, 0.5]])
    assert boxes["1.png"].shape == (0, 5)


def test_faulty_label_files_are_all_listed_at_once(cli):
    paint("photos", 5)
    for number, text in enumerate(["0 24 12 10 10", "2 .5 .5 .5 .5", "\n0 .5 .5 .5"]):
        Path(f"photos/{number}.txt").write_text(text)
    Path("photos/3.txt").unlink()
    refusal = cli("train", "experiment=wbc_detect", "data.path=photos").refusal()
    causes = ("4 samples", "not pixels", "from 0 to 1", "2.txt, line 2", "3.txt is missing")
    assert [cause for cause in causes if cause not in refusal] == []
    Path("photos/classes.txt").write_text("red\n\nblue")
    assert "line 2, is empty" in cli("train", "experiment=wbc_detect", "data.path=photos").refusal()
    Image.new("L", (4, 4)).save("photos/4.bmp")
    assert "data.extension" in cli("train", "experiment=wbc_detect", "data.path=photos").refusal()


@pytest.mark.parametrize("width", [40, 60])
def test_boxes_follow_their_images_through_augmentation(width):
    images = jnp.zeros((32, 40, width, 1)).at[:, 10:16, 14:26].set(1)
    box = jnp.tile(jnp.array([20 / width, 13 / 40, 12 / width, 6 / 40]), (32, 1, 1))
    augment, key = Augmentation(flip=True, turn=True, shift=0.1, zoom=0.2), jax.random.key(0)
    _, moved, in_view = augment.with_boxes(images, box, key)
    assert in_view.all()
    for image, found in zip(np.asarray(augment(images, key)), moved[:, 0], strict=True):
        left, top, right, bottom = Image.fromarray(image[..., 0] > 0.5).getbbox()
        wanted = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        assert_allclose(found * np.array([width, 40] * 2), wanted, atol=1)


def test_suppression_by_iou_and_by_the_forks_distance():
    boxes = np.array([[0, 0, 4, 4], [1.25, 0, 4, 4], [9, 9, 1, 1], [20, 20, 1, 1]], float)
    scores = np.array([0.8, 0.9, 0.5, 0.2])
    # The first two have an IoU of 11 / 21, and (1.25^2 / (5.25^2 + 4^2))^0.6 is 0.136.
    assert suppress(boxes, scores, 0.25) == [1, 2]
    assert suppress(boxes, scores, 0.25, power=0.6) == [1, 0, 2]


def test_average_precision_by_hand():
    here, there = np.array([[0.2, 0.2, 0.1, 0.1]]), np.array([[0.7, 0.7, 0.1, 0.1]])
    guesses, scores = [here, there, here, here], [np.array([s]) for s in (0.9, 0.8, 0.7, 0.6)]
    # Hit, miss, hit, hit of 5 objects: the precisions 1, 2/3 and 3/4 become 1, 3/4 and 3/4.
    truths = [here, here, np.concatenate([here, there]), here]
    assert voc_precision(guesses, scores, truths) == pytest.approx(2.5 / 5)


@pytest.mark.parametrize("model", ["gru", "crnn"])
def test_a_recurrent_classifier_learns_the_digits(model):
    settings = (f"model={model}", "model.strips=3", "model.hidden=24", "schedule.base_lr=0.02")
    assert holdover.train("experiment=digits", *settings, "epochs=4").evaluate()["accuracy"] > 0.8
