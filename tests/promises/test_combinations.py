"""Each option of each config group, with each task: it trains, or is refused in one line."""

import struct
from pathlib import Path

import numpy as np
import pytest

import holdover
from holdover.config.compose import compose, conf_folder
from holdover.config.schema import validate
from holdover.tasks.lookup import spec_of

GROUPS = ("agent", "model", "data", "noise", "schedule", "optimizer", "task")
TASKS = ("classify", "detect", "diffuse", "reinforce")  # The others have tests of their own.
CLASSIFIERS = ("convnet", "convnext", "crnn", "gru", "lenet", "resnet", "vit")


def options(group):
    return sorted(path.stem for path in (conf_folder() / group).glob("[!_]*.yaml"))


def is_accepted(task, group, option):
    return {
        "agent": task == "reinforce",
        "model": task != "reinforce"
        and option in (["dit", "mlp", "unet"] if task == "diffuse" else CLASSIFIERS),
        "data": task != "reinforce"
        and option != "masks"
        and (option != "points" or task == "diffuse")
        and (option == "boxes") == (task == "detect"),
        "schedule": (task, option) != ("reinforce", "plateau"),
        "noise": task == "diffuse",
        "task": option == task,
    }.get(group, True)


ALL = [(task, group, option) for task in TASKS for group in GROUPS for option in options(group)]
ACCEPTED = [each for each in ALL if is_accepted(*each)]


@pytest.fixture(scope="module")
def data(root, tmp_path_factory):
    """For each `data` option, the overrides that lead to a tiny set of that kind."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    photos = root / "tests/promises/stored/format1/photos"
    images, labels = rng.integers(256, size=(40, 28, 28), dtype="u1"), np.uint8([*range(10)] * 4)
    np.savez(folder / "set.npz", train_images=images, train_labels=labels)
    for side in "train", "t10k":
        for kind, array in ("images", images), ("labels", labels):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{side}-{kind}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())
    for batch in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        (folder / f"{batch}.bin").write_bytes(
            b"".join(bytes([k]) + rng.bytes(3072) for k in range(10))
        )
    rows = [f"{path.name},{path.parent.name}\n" for path in photos.glob("*/*.png")]
    (folder / "labels.csv").write_text("image,label\n" + "".join(rows))
    own = [f"data.path={photos}", "data.val_fraction=0.25", "data.test_fraction=0"]
    return {
        **{name: [f"data.path={folder}"] for name in ("mnist", "fashion_mnist", "cifar10")},
        **dict.fromkeys(("folder", "boxes"), own),
        "masks": [*own, f"data.masks={root / 'tests/promises/stored/format1-2/masks'}"],
        "table": [*own, f"data.labels={folder / 'labels.csv'}"],
        "points": [],
        "npz": [f"data.path={folder / 'set.npz'}"],
        "digits": ["data.val_fraction=0.02", "data.test_fraction=0.95"],
    }


@pytest.fixture
def overrides(tiny, data):
    """The smallest run of a task, with one group's option in place of its own."""

    def of(task, group, option):
        chosen = {
            "classify": {"experiment": "images", "model": "small", "data": "folder"},
            "detect": {"experiment": "wbc_detect", "model": "small", "data": "boxes"},
            "diffuse": {"experiment": "diffusion_digits", "model": "denoiser", "data": "folder"},
            "reinforce": {},
        }[task] | {group: option}
        lines = [f"{key}={value}" for key, value in chosen.items()]
        if task == "reinforce" and option == "ppo":
            return ["experiment=gym", "env.id=Pendulum-v1", *lines, "epochs=1"]
        if task == "reinforce":
            return [*tiny, *lines, "epochs=1", *["env.id=CartPole-v1"] * (option == "dqn")]
        if option == "points":
            return [*lines, *["model=mlp"] * (task == "diffuse"), "epochs=1"]
        lines += [*data[chosen["data"]], "data.size=16", "batch_size=4", "epochs=1"]
        return lines + ["sample.steps=1"] * (task == "diffuse")

    return of


@pytest.mark.parametrize(("task", "group", "option"), sorted(set(ALL) - set(ACCEPTED)))
def test_an_option_that_a_task_cannot_use_is_refused(task, group, option, overrides, outside, cli):
    line = cli("train", "--config-dir", outside, *overrides(task, group, option)).refusal()
    assert group in line
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("task", "group", "option"), ACCEPTED)
def test_every_other_option_composes(task, group, option, overrides, outside):
    entries = compose(overrides(task, group, option), outside)
    config = validate(spec_of(entries).config, entries)
    assert (config.task if group == "task" else getattr(config, group).name) == option


@pytest.mark.slow
@pytest.mark.parametrize(("task", "group", "option"), ACCEPTED)
def test_every_other_option_trains(task, group, option, overrides, outside):
    assert_trained(holdover.train(*overrides(task, group, option), config_dir=outside))


@pytest.mark.slow
@pytest.mark.parametrize("experiment", options("experiment"))
def test_every_experiment_trains(experiment, data, root):
    entries = compose([f"experiment={experiment}"])
    if entries["task"] == "reinforce":
        short = ["rl.cycles_per_epoch=1", "eval.episodes=1"]
        short += ["rl.updates_per_cycle=2"] * (entries["agent"]["name"] != "ppo")
        short += ["env.id=Pendulum-v1"] * (experiment == "gym")
    else:
        short = [*data[entries["data"]["name"]], "batch_size=4"]
        short += ["sample.steps=1"] * (entries["task"] == "diffuse")
        short += [f"init_from={root}/tests/promises/stored/format1-2/yolo"] * ("yolo" in experiment)
    assert_trained(holdover.train(f"experiment={experiment}", *short, "epochs=1"))


def assert_trained(run):
    losses = run.metrics.filter(like="_loss")
    assert run.metrics.step.iloc[-1] >= 1
    assert losses.size
    assert np.isfinite(losses).all(axis=None)
