"""From an imported Darknet detector to one for the user's own classes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness.box_formats import by_pycocotools, write_coco, write_voc
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import holdover
from holdover.cli import main
from holdover.data.boxes import labelled_photos
from holdover.runs.folder import RunFolder

FORMS = ("yolo", "coco", "voc")
UNIT = "[convolutional] filters=8 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky"
CFG = f"""[net] height=32 width=32 channels=3 {UNIT} {UNIT} groups=8 {UNIT}
[convolutional] filters=8 size=1 activation=logistic
[yolo] classes=3 num=1 anchors=8,8 scale_x_y=2 new_coords=1""".replace(" ", "\n")


def paint(folder, names=("red", "blue"), seed=0):
    """Wide photos in Roboflow's layout, each with a red or a blue rectangle."""
    rng = np.random.default_rng(seed)
    for number, split in enumerate(["train"] * 32 + ["valid", "valid", "test", "test"] * 3):
        x, y, colour = rng.integers(0, 24), rng.integers(0, 12), number % 2
        pixels = rng.integers(0, 20, (24, 48, 3), np.uint8)
        pixels[y : y + 12, x : x + 24, 2 * colour] = 255
        for kind in "images", "labels":
            Path(folder, split, kind).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path(folder, split, "images", f"{number}.png"))
        label = [name.lower() for name in names].index(("red", "blue")[colour])
        text = f"{label} {(x + 12) / 48} {(y + 6) / 24} .5 .5\n"
        Path(folder, split, "labels", f"{number}.txt").write_text(text)
    sets = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    Path(folder, "data.yaml").write_text(f"{sets}names: {list(names)}\n")
    return folder


def imported(folder, cfg, weights, *flags):
    folder.mkdir(exist_ok=True)
    (folder / "net.cfg").write_text(cfg)
    (folder / "net.weights").write_bytes(
        np.int32([0, 2, 5, 0, 0]).tobytes() + np.float32(weights).data
    )
    files = [folder / "net.cfg", folder / "net.weights", "--out", folder / "source", *flags]
    assert main(["import-darknet", *map(str, files)]) == 0
    return folder / "source"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("yolo")


@pytest.fixture(scope="module")
def settings(home):
    rng = np.random.default_rng(0)
    units = [[np.repeat([0, 1, 0, 1], 8), rng.normal(0, 0.3, 8 * n)] for n in (27, 9, 72)]
    source = imported(home, CFG, np.concatenate([*units[0], *units[1], *units[2], np.zeros(72)]))
    return [
        *("experiment=yolo_finetune", f"init_from={source}", f"data.path={paint(home / 'set')}"),
        *("data.size=16", "batch_size=8", "model.freeze=0", "epochs=60", "eval.every=30"),
        *("schedule.base_lr=0.03", "schedule.horizon=60epochs", "checkpoint.every=30"),
        "augment={flip:true,turn:false,shift:0,zoom:0,jitter:0,hue:0}",
    ]


@pytest.fixture(scope="module")
def run(home, settings):
    return holdover.train(*settings, f"run_dir={home / 'run'}")


def test_it_learns_the_new_classes_and_reports_boxes_in_the_photos_pixels(run, home):
    last, scores = run.metrics.iloc[-1], run.evaluate()
    assert (scores["split"], scores["images"], run.classes) == ("test", 6, ("red", "blue"))
    assert (scores["map50"], scores["map"], scores["loss"]) == (
        last.test_map50,
        last.test_map,
        last.test_loss,
    )
    assert scores["map50"] > 0.9
    assert np.mean([own["ap"] for own in scores["classes"].values()]) == pytest.approx(
        scores["map"]
    )
    assert RunFolder(run.path).info()["init_from"]["anew"] == ["convolutional3"]
    assert abs(run.buffers.convolutional0.mean).max() > 0.01
    (box, *_), truth = (
        run.predict(home / "set/test/images/35.png")[0],
        np.loadtxt(home / "set/test/labels/35.txt"),
    )
    x, y = truth[1:3] * (48, 24)
    assert box.label == "blue"
    assert_allclose(box.xyxy, [x - 12, y - 6, x + 12, y + 6], atol=5)


def test_it_resumes_to_the_same_bits_and_opens_without_its_source(run, home, settings):
    holdover.train(*settings, "epochs=30", "run_dir=half")
    hidden = shutil.move(home / "source", "hidden")
    try:
        resumed = holdover.resume("half", "epochs=60")
        assert resumed.evaluate() == run.evaluate()
    finally:
        shutil.move(hidden, home / "source")
    for collection, layers in run.variables.items():
        for layer, arrays in layers.items():
            for name, array in arrays.items():
                assert_array_equal(resumed.variables[collection][layer][name], array)


def test_frozen_layers_and_statistics_stay_and_a_head_for_the_same_classes_is_kept(run, settings):
    frozen = ("model.freeze=2", "model.batch_stats=freeze", "epochs=1")
    again = holdover.train(*settings, f"init_from={run.path}", *frozen)
    assert RunFolder(again.path).info()["init_from"]["anew"] == []
    moved = [
        n for n, own in again.params.items() if (own["kernel"] != run.params[n]["kernel"]).any()
    ]
    assert moved == ["convolutional2", "convolutional3"]
    assert_array_equal(again.buffers.convolutional2.var, run.buffers.convolutional2.var)


def test_an_outside_set_is_matched_by_the_names_of_its_classes(run, cli):
    paint("same", seed=12)  # No rectangle lies where one of the run's own does.
    paint("other", ("green", "Blue", "red"), seed=12)
    assert "eval.split=all" in cli("eval", run.path, "data.path=same").refusal()
    same, other = (run.evaluate(f"data.path={n}/test", "eval.split=all") for n in ("same", "other"))
    assert same == other
    assert (same["images"], same["trained_on"]) == (6, 0)
    assert same["map50"] > 0.8
    printed = cli("eval", run.path, "--predictions", "boxes.csv").out
    assert all(word in printed for word in ("map50", "blue", "precision-recall-test"))
    assert pd.read_csv("boxes.csv").hit50.sum() == 6


def test_an_imported_detector_is_scored_in_the_photos_own_frame(cli, caplog):
    """Its one cell always finds a cat, of 4 x 2 pixels, in the middle of its letterboxed input."""
    cfg = """[net] height=8 width=8 channels=3 letter_box=1 [avgpool]
    [convolutional] filters=7 activation=linear [yolo] classes=2 num=1 anchors=4,2"""
    Path("names").write_text("dog\ncat\n")
    weights = [0, 0, 0, 0, 9, -9, 9, *[0] * 21]
    source = imported(Path.cwd(), cfg.replace(" ", "\n"), weights, "--names", "names")
    Path("set").mkdir()
    Image.new("RGB", (40, 20)).save("set/1.png")
    Path("set/1.txt").write_text("0 .5 .5 .5 .36\n1 .1 .1 .1 .1")
    assert "add data.path" in cli("eval", source).refusal()
    assert "data.names" in cli("eval", source, "data.path=set").refusal()
    Path("set/classes.txt").write_text("cat\nemu\n")
    outcome = cli("eval", source, "data.path=set", "--json", "--predictions", "boxes.csv")
    assert "hit50" in Path("boxes.csv").read_text()
    assert "not emu" in outcome.err + caplog.text
    # The IoU is 0.72, which passes five of the ten thresholds.
    assert json.loads(outcome.out)["classes"] == {
        "cat": {"ap50": 1, "ap": 0.5, "boxes": 1},
        "emu": {"ap50": 0, "ap": 0, "boxes": 1},
    }


def test_coco_and_voc_give_yolos_score_and_pycocotools_gives_it_from_predict(run, cli):
    paint("yolo", seed=12)
    for form, write in ("coco", write_coco), ("voc", write_voc):
        write(labelled_photos("yolo"), Path(form))
    scores = [run.evaluate(f"data.path={form}/valid", "eval.split=all") for form in FORMS]
    cli("predict", run.path, "coco/valid", "--threshold", "0.001", "--coco", "found.json")
    wanted = by_pycocotools(Path("coco/valid/_annotations.coco.json"), Path("found.json"))
    assert 0.1 < wanted["map"] < 1
    for own in (results.get("including_seen", results) for results in scores):
        assert {key: own[key] for key in wanted} == pytest.approx(wanted, abs=1e-6)
    assert (
        "--annotations"
        in cli("predict", run.path, "voc/valid/32.png", "--coco", "x.json").refusal()
    )
    mine = "coco/test/_annotations.coco.json"
    assert "would replace" in cli("predict", run.path, "coco/valid", "--coco", mine).refusal()


def test_an_imported_detector_scores_1_on_a_repeated_box_with_keypoints_and_beside_a_crowd():
    """Its two anchors always find a large and a small object in the middle of the photo."""
    cfg = """[net] height=8 width=8 channels=3 [avgpool]
    [convolutional] filters=12 activation=linear [yolo] classes=1 num=2 anchors=4,4,1,1"""
    weights = [0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 9, 9, *[0] * 36]
    run = holdover.load(imported(Path.cwd(), cfg.replace(" ", "\n"), weights))
    Path("set").mkdir()
    Image.new("RGB", (40, 40)).save("set/1.png")

    def score(name, text):
        Path("set", name).write_text(text)
        found = run.evaluate("data.path=set")["map"]
        Path("set", name).unlink()
        return found

    # The stronger box is the small one, which is wrong unless a crowd excuses it.
    assert score("1.txt", "0 .5 .5 .125 .125\n" * 2) == 1
    assert score("1.txt", "0 .5 .5 .125 .125 .48 .48 .52 .53") == 1
    assert score("1.txt", "0 .5 .5 .5 .5") == 0.5
    cat = {"image_id": 1, "category_id": 4, "bbox": [10, 10, 20, 20]}
    coco = {"images": [{"id": 1, "file_name": "1.png"}], "categories": [{"id": 4, "name": "0"}]}
    coco["annotations"] = [cat, cat | {"bbox": [15, 15, 25, 25], "iscrowd": 1}]
    assert score("set.json", json.dumps(coco)) == 1


def test_an_output_of_millions_of_channels_is_refused(cli):
    Path("net.cfg").write_text("[net]\ninputs=1\n[connected]\noutput=200000000")
    Path("net.weights").write_bytes(np.int32([0, 2, 5, 0, 0]).tobytes())
    refusal = cli("import-darknet", "net.cfg", "net.weights", "--out", "run").refusal()
    assert "200,000,000 classes or channels, past the limit of 1,000,000" in refusal


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("init_from=null", "add init_from=RUN"),
        ("data.size=20", "multiples of 8"),
        ("data.channels=1", "the model takes 3"),
        ("data.normalize=true", "from 0 to 1"),
        ("model.anchors=[[1,2],[3,4]]", "as many as the cfg has, which is 1"),
        ("model.freeze=9", "has 5 layers"),
        ("model=lenet", "darknet"),
        ("loss.iou_loss=l1", "loss.iou_loss"),
    ],
)
def test_a_wrong_setting_costs_one_line(setting, cause, settings, cli):
    others = [
        own for own in settings if not (setting == "model=lenet" and own.startswith("model."))
    ]
    assert cause in cli("train", *others, setting).refusal()


def test_a_classifier_imports_without_its_cost_and_is_no_source(settings, cli):
    cfg = "[net] height=2 width=2 channels=3 [connected] output=2 [softmax] [cost] type=sse"
    source = imported(Path.cwd(), cfg.replace(" ", "\n"), np.ones(26))
    assert_allclose(holdover.load(source).predict(np.zeros((4, 4, 3))), [[0.5, 0.5]])
    assert "no [yolo] layer" in cli("train", *settings, f"init_from={source}").refusal()
