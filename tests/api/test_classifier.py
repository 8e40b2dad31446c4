"""From a folder of pictures to a score and predictions."""

import json
import os
import shutil
import signal
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
from PIL import Image

import holdover
from holdover.config.compose import compose
from holdover.core.compiling import forget_traces
from holdover.tasks.gradient_step import GradientStep
from holdover.tasks.vision.feed import Feed

COLOURS = {"bleu é": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}


def paint(folder, names=COLOURS, count=20):
    rng = np.random.default_rng(0)
    for name in names:
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            pixels = COLOURS[name] + rng.integers(-40, 40, (10 + number, 14, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(Path(folder, name, f"{number}.png"))
    return folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return paint(tmp_path_factory.mktemp("my photos"))


@pytest.fixture(scope="module")
def settings(photos):
    small = ["data.size=8", "batch_size=8", "epochs=4", "schedule.base_lr=0.01"]
    return ["experiment=images", f"data.path={photos}", *small]


@pytest.fixture(scope="module")
def rich(settings):
    """With all that a step can carry or draw."""
    extras = ["ema=0.9", "augment={flip:true,shift:0.1}", "loss.class_weights=balanced"]
    return [*settings, "model=convnet", "loss.label_smoothing=0.1", *extras]


@pytest.fixture(scope="module")
def run(rich, tmp_path_factory):
    return holdover.train(*rich, f"run_dir={tmp_path_factory.mktemp('run')}")


def test_the_log_has_validation_values_and_the_test_set_only_on_its_last_line(run):
    log = run.metrics
    assert log[["train_loss", "val_loss", "val_accuracy", "val_macro_f1"]].notna().all(axis=None)
    assert log[["val_auc", "val_balanced_accuracy"]].iloc[-1].tolist() == [1, 1]
    assert log.test_accuracy.fillna(-1).tolist() == [-1, -1, -1, 1]
    assert log.step.tolist() == [6, 12, 18, 24]
    assert log.compile_time.tolist()[1:] == [0, 0, 0]
    best = max(log.itertuples(), key=lambda row: (row.val_accuracy, -row.val_loss))
    assert holdover.load(run.path, checkpoint="best").epoch == best.epoch


def test_buffers_are_read_by_name_and_the_model_is_plain_flax(run):
    np.testing.assert_allclose(run.buffers.normalizer.mean, [(200 + 80) / 3 / 255] * 3, atol=0.01)
    assert run.buffers.bn1.mean.shape == (32,)
    images = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)
    logits = jax.jit(run.model.apply)(run.variables, images / 255)
    np.testing.assert_allclose(run.predict(images), jax.nn.softmax(logits), atol=1e-5)
    head = run.params["head"]
    np.testing.assert_allclose(
        run.features(images) @ head["kernel"] + head["bias"], logits, atol=1e-4
    )


def test_predict_takes_files_and_folders_with_the_runs_own_classes(run, photos, cli, root):
    Image.new("CMYK", (90, 40), (55, 215, 215, 0)).save("new.JPG")
    found = json.loads(cli("predict", run.path, "new.JPG", photos / "bleu é", "--json").out)
    assert [image["label"] for image in found] == ["red"] + ["bleu é"] * 20
    assert (found[0]["path"], list(found[0]["probabilities"])) == ("new.JPG", list(COLOURS))
    assert cli("predict", run.path, "new.JPG").out.split()[:2] == ["new.JPG", "red"]
    Path("broken.png").write_text("not a picture")
    assert "broken.png" in cli("predict", run.path, "broken.png").refusal()
    agent = root / "tests/promises/stored/format1/reinforce"
    assert "has no `predict`" in cli("predict", agent, ".").refusal()


def test_eval_names_the_first_mistakes(run, cli):
    Path(paint("swapped", ["red", "bleu é"]), "red").rename("swapped/green")
    printed = cli("eval", run.path, "eval.split=all", "data.path=swapped").out
    assert ["green/0.png", "green", "red"] in map(str.split, printed.splitlines())
    assert "and 15 more" in printed
    assert len(list(run.path.glob("mistakes-all-swapped-*-epoch4.png"))) == 1


def test_eval_prints_the_figures_and_draws_the_confusion_matrix(run, cli):
    printed = cli("eval", run.path).out
    assert all(word in printed for word in ("accuracy", "macro_recall", "macro_f1", "bleu é"))
    for kind in "confusion", "roc":
        assert (run.path / f"{kind}-test-epoch4.png").read_bytes().startswith(b"\x89PNG")
    found = json.loads(cli("eval", run.path, "--json").out)
    assert found["confusion"] == [[2, 0, 0], [0, 2, 0], [0, 0, 2]]
    assert found["loss"] == run.metrics.test_loss.iloc[-1]


def test_the_score_does_not_depend_on_the_batch_size(run):
    whole, cut = (run.evaluate("eval.split=val", f"batch_size={size}") for size in (6, 4))
    assert (cut["images"], cut["loss"]) == (6, pytest.approx(whole["loss"], rel=1e-5))


def test_other_data_is_scored_whole_by_class_name_and_never_resumed_on(run, cli):
    other = f"data.path={paint('other', ['green', 'red'])}"
    assert "eval.split=all" in cli("eval", run.path, other).refusal()
    assert run.evaluate(other, "eval.split=all")["confusion"] == [[0] * 3, [0, 20, 0], [0, 0, 20]]
    fewer = f"data.path={paint('fewer', count=19)}"
    assert "original data" in cli("resume", shutil.copytree(run.path, "copy"), fewer).refusal()


def test_a_run_stopped_in_mid_epoch_resumes_exactly_after_its_data_has_moved(
    run, rich, photos, monkeypatch, assert_same_run
):
    def interrupted(feed, step, *part, batch=Feed.batch):
        if step == 8:
            os.kill(os.getpid(), signal.SIGINT)
        return batch(feed, step, *part)

    monkeypatch.setattr(Feed, "batch", interrupted)
    monkeypatch.setattr("holdover.tasks.gradient._MOST_STEPS_PER_ITERATION", 2)
    shutil.copytree(photos, "here")
    with pytest.raises(KeyboardInterrupt):
        holdover.train(*rich, "data.path=here", "run_dir=stopped")
    Path("here").rename("there")
    assert holdover.load("stopped").trainer.step == 10
    assert_same_run(holdover.resume("stopped", "data.path=there").path, run.path)


def test_an_own_model_keeps_its_buffers_names_and_a_fixed_tables_bits(settings, my_parts):
    net = my_parts.SmallNet(3)
    run = holdover.train(*settings, "optimizer.weight_decay=0.5", "ema=0.5", model=net)
    first = net.init(jax.random.key(0), np.zeros((1, 8, 8, 3)), False)["batch_stats"]
    assert run.buffers.table.tobytes() == first["table"].tobytes()
    assert (run.buffers.bn.mean != first["bn"]["mean"]).all()
    assert run.features(np.zeros((2, 8, 8, 3))).shape == (2, 8)
    without = holdover.load(run.path)
    np.testing.assert_array_equal(without.buffers.bn.var, run.buffers.bn.var)
    with pytest.raises(holdover.UserError, match="pass it again, as model="):
        without.predict(np.zeros((8, 8, 3)))
    assert holdover.load(run.path, model=net).evaluate()["accuracy"] == 1


def test_at_decay_zero_the_average_is_the_live_model_statistics_included(settings, outside):
    live, averaged = (
        holdover.train(*settings, "model=small", f"ema={ema}", config_dir=outside)
        for ema in ("null", 0)
    )
    assert live.buffers.bn.mean.shape == (16,)
    jax.tree.map(np.testing.assert_allclose, live.variables, averaged.variables)


def test_bf16_learns_and_stores_float32(settings):
    run = holdover.train(*settings, "model=lenet", "data.size=16", "precision=bf16")
    assert {leaf.dtype for leaf in jax.tree.leaves(run.variables)} == {np.dtype("float32")}
    assert run.model.network.dtype == "bfloat16"
    assert run.metrics.test_accuracy.iloc[-1] == 1


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(x.mean((1, 2)))


@pytest.mark.parametrize("is_own", [True, False])
def test_a_step_is_traced_once_a_run_and_the_seeds_of_a_built_in_model_share_it(
    settings, monkeypatch, is_own
):
    """A user's model may read other values by the next call, so each call traces it anew."""
    step, traces, events = GradientStep.step, [], []

    def counted(descent, state, batch, seed):
        traces.append(descent)
        return step(descent, state, batch, seed)

    def listen(event, _seconds, **_):
        events.append(event)

    monkeypatch.setattr(GradientStep, "step", counted)
    forget_traces()
    words, objects = ((), {"model": Linear()}) if is_own else (("model=convnet",), {})
    holdover.train(*settings, *words, "epochs=2", **objects)
    assert len(traces) == 1
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        holdover.train(*settings, *words, "epochs=2", "seed=1", **objects)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(traces) == 1 + is_own
    assert is_own or [event for event in events if "backend_compile" in event] == []


class WrongHead(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(7)(x.mean((1, 2)))


def test_an_own_model_that_does_not_fit_is_refused(settings):
    with pytest.raises(holdover.UserError, match=r"\(8, 3\), not \(8, 7\)"):
        holdover.train(*settings, model=WrongHead())
    with pytest.raises(holdover.UserError, match="field `dtype`"):
        holdover.train(*settings, "precision=bf16", model=WrongHead())


MISTAKES = {
    "data.path=null": "data.path is missing",
    "data.path=nowhere": "does not exist",
    "data.labels=a.csv": "one that has it: table",
    "model=convnet model.pretrained=x": "one that has it: resnet",
    "model.freeze=true": "model.pretrained",
    "model.freeze=2": "stem, layer1",
    "data.names=[a,b,c]": "one name for each class number",
    "model.depth=20": "18, 34, 50",
    "model=lenet": "data.size=16",
    "data.folds=3": "without data.fold",
    "data.fold=5": "from 0 to 4",
    "loss.class_weights=[1,2]": "one for each",
    "devices=64": "devices",
    "agent=td3": "agent is not a key",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_costs_one_line(mistake, settings, cli):
    assert MISTAKES[mistake] in cli("train", *settings, *mistake.split()).refusal()
    assert not list(Path().iterdir())


@pytest.mark.parametrize("swap", ["schedule=poly", "model=convnet", "optimizer=adam", "data=mnist"])
@pytest.mark.parametrize(
    "experiment", ["lenet_mnist", "resnet_fashion", "resnet_cifar10", "digits"]
)
def test_swapping_a_group_keeps_the_experiments_rate_and_leaves_no_key_behind(
    experiment, swap, cli
):
    assert cli("train", f"experiment={experiment}", swap, "--cfg", "job").code == 0
    before, after = (compose([f"experiment={experiment}", *more]) for more in ([], [swap]))
    assert before["schedule"]["base_lr"] == after["schedule"]["base_lr"]
