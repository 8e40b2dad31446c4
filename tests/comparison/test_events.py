"""TensorBoard's event files: several axes, subfolders, resumes and restarts."""

import itertools

import pytest
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboardX import SummaryWriter

from holdover.comparison import compare
from holdover.comparison.readers.discovery import read_runs
from holdover.errors import UserError

START = 1_700_000_000


@pytest.fixture
def events(tmp_path):
    """Writes an event file of (seconds, step, tag, value), which was opened at `opened` seconds."""
    numbers = itertools.count()

    def write(folder, scalars, opened=0, purge=None, name=None):
        path = tmp_path / folder / (name or f"events.out.tfevents.{START}.host.{next(numbers)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        found = [Event(wall_time=START + opened, file_version="brain.Event:2")]
        if purge is not None:
            start = SessionLog(status=SessionLog.START)
            found.append(Event(wall_time=START + opened, step=purge, session_log=start))
        for seconds, step, tag, value in scalars:
            summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
            found.append(Event(wall_time=START + opened + seconds, step=step, summary=summary))
        with path.open("wb") as file:
            for event in found:
                RecordWriter(file).write(event.SerializeToString())
        return path

    return write


def curve(first, last, tag="val_accuracy", every=100, pace=1):
    """A step takes `pace` seconds, and the value is a thousandth of the step."""
    steps = range(first, last + 1, every)
    return [((step - first + every) * pace, step, tag, step / 1000) for step in steps]


def means(path, **options):
    return pytest.approx(list(compare(path, **options).table["mean"]))


def groups(path, **options):
    table = compare(path, **options).table
    return {row.group: (row.runs, round(row.mean, 4)) for row in table.itertuples()}


@pytest.mark.parametrize(
    "epoch", [lambda n: 100 * n, lambda n: n, lambda n: n - 1, lambda n: 5 * n]
)
def test_a_tag_that_counts_epochs_gets_the_steps_of_the_others(events, epoch):
    scores = enumerate([0.5, 0.6, 0.7, 0.8, 0.95], start=1)
    tests = [(100 * n, epoch(n), "val_accuracy", score) for n, score in scores]
    log = events("run", sorted(curve(10, 500, "loss", 10) + tests, key=lambda scalar: scalar[0]))
    assert means(log, value="val_accuracy", reach="val_accuracy=0.9") == [0.95, 500, 500]
    assert means(log, value="val_accuracy", at="total_time=200") == [0.6]


def test_checkpoints_that_are_scored_afterwards_keep_their_steps(events):
    events("run", curve(10, 500, "loss", 10))
    log = events("run", curve(100, 500, pace=0.01), opened=9000).parent
    assert means(log, value="step", reach="val_accuracy=0.3") == [500, 300, 300]


def test_returns_beside_a_faster_counter_need_the_option(events):
    updates = curve(100, 2000, "critic_loss", pace=0.1)
    log = events("run", updates + curve(100, 200, "eval/return"))
    with pytest.raises(
        UserError, match=r"'eval/return' and 'critic_loss' count different .*--step"
    ):
        compare(log)
    assert means(log, value="env_steps", reach="return=0.1", step="eval/return") == [200, 100, 100]


def test_returns_by_episode_get_the_steps_of_the_loss(events):
    episodes = [(100 * n, n, "episode_reward", n) for n in range(1, 6)]
    log = events("run", curve(10, 500, "loss", 10) + episodes)
    assert means(log, value="env_steps", reach="episode_reward=3") == [500, 300, 300]


def test_the_subfolders_of_add_hparams_and_add_scalars_are_parts_of_their_run(tmp_path):
    for (name, base), seed in itertools.product({"adam": 0.8, "sgd": 0.6}.items(), range(3)):
        with SummaryWriter(str(tmp_path / f"{name}_{seed}")) as writer:
            for step in (1, 2, 3):
                score = base + seed / 100 - (3 - step) / 10
                writer.add_scalar("val_accuracy", score, step)
                writer.add_scalars("f1", {"train": 1, "val": score / 2}, step)
            writer.add_hparams({"opt": name, "seed": seed}, {"val_accuracy": 0.99, "auc": base})
    for value, found in {
        "val_accuracy": (0.81, 0.61),
        "f1/val": (0.405, 0.305),
        "auc": (0.8, 0.6),
    }.items():
        assert list(groups(tmp_path, value=value).values()) == [(3, mean) for mean in found]
    assert compare(tmp_path, value="val_accuracy").table.verdict[1] == "worse"


def test_the_subfolders_as_pytorch_names_them(events, tmp_path):
    events("run", [])
    events("run/top_loss_train", [(1, 1, "top/loss", 1)])
    events("run/top_loss_val", [(1, 1, "top/loss", 2)])
    assert means(tmp_path, value=["top/loss/train", "top/loss/val"]) == [1, 2]
    events("other", curve(100, 300))
    events(f"other/{START + 301}.107033", [(0, 0, "val_accuracy", 0.9)], opened=301)
    assert means(tmp_path / "other", value=["val_accuracy", "hparams/val_accuracy"]) == [0.3, 0.9]


def test_calls_of_add_hparams_alone_are_runs(tmp_path):
    with SummaryWriter(str(tmp_path / "search")) as writer:
        for lr, seed in itertools.product([0.1, 0.2], [0, 1]):
            writer.add_hparams({"lr": lr, "seed": seed}, {"val_accuracy": lr + seed / 10})
    found = groups(tmp_path, value="val_accuracy")
    assert found == {"search lr=0.1": (2, 0.15), "search lr=0.2": (2, 0.25)}


def test_runs_below_a_stray_event_file_stay_runs(events, tmp_path):
    for folder in ("runs", "runs/a", "runs/b"):
        events(folder, curve(100, 300))
    assert list(groups(tmp_path, value="val_accuracy")) == ["runs", "a", "b"]


@pytest.mark.parametrize(("other", "name"), [("validation", "val_loss"), ("test", "test_loss")])
def test_a_folder_for_each_split_makes_one_run(events, tmp_path, other, name):
    for folder, scale in (("train", 1), (other, 2)):
        events(f"run/{folder}", [(10 * n, n, "loss", scale / n) for n in (1, 2, 3)])
    assert means(tmp_path, value=["loss", name]) == [1 / 3, 2 / 3]
    assert len(read_runs([tmp_path])) == 1


@pytest.mark.parametrize("resumed", [600, 400])
def test_validating_before_a_resume_is_no_restart(events, tmp_path, resumed):
    events("run", curve(100, 500))
    events("run", [(1, 0, "val_accuracy", 0.5), *curve(resumed, 1000)], opened=5000)
    assert means(tmp_path, value="step", reach="val_accuracy=0.8") == [1000, 800, 800]


def test_a_test_after_training_counts_at_the_end(events, tmp_path):
    events("run", curve(100, 500))
    events("run", [(1, 0, "test_accuracy", 0.7)], opened=5000)
    assert means(tmp_path, value=["val_accuracy", "test_accuracy", "step"]) == [0.5, 0.7, 500]


@pytest.mark.parametrize("purge", [100, 200])
def test_a_purge_takes_back_steps_and_their_time(events, tmp_path, purge):
    events("run", curve(100, 300))
    events("run", curve(purge, 500), opened=5000, purge=purge)
    assert means(tmp_path, value=["step", "total_time"]) == [500, 500]


def test_a_script_that_was_started_again_needs_the_option(events, tmp_path):
    events("run", curve(100, 300))
    events("run", curve(100, 500), opened=5000)
    with pytest.raises(UserError, match=r"--restart add .* --restart replace"):
        compare(tmp_path)
    assert means(tmp_path, value=["step", "total_time"], restart="add") == [800, 800]
    assert means(tmp_path, value=["step", "total_time"], restart="replace") == [500, 500]


def test_two_runs_in_one_folder_are_refused(events, tmp_path):
    events("run", curve(100, 300))
    events("run", curve(100, 300), opened=3)
    with pytest.raises(UserError, match="give each run a folder"):
        compare(tmp_path)


def test_an_event_file_without_a_suffix(events, tmp_path):
    events("run", curve(100, 900, "eval/success_rate"), name="events.out.tfevents")
    assert means(tmp_path, value="success_rate") == [0.9]


def test_only_the_last_record_may_be_torn(events, tmp_path):
    log = events("bad", curve(100, 500))
    whole = log.read_bytes()
    for torn in (whole[:-3], whole[:-45], whole[:-20] + bytes(99)):
        log.write_bytes(torn)
        assert means(log, value="val_accuracy") == [0.4]
    log.write_bytes(whole[:120] + bytes(9) + whole[129:])
    events("good", curve(100, 400))
    with pytest.raises(UserError, match="is damaged at byte"):
        compare(tmp_path)


def test_a_resume_into_a_new_version_is_no_seed(events, tmp_path):
    events("logs/version_0", curve(100, 500))
    resumed = events("logs/version_1", curve(600, 900), opened=5000)
    with pytest.raises(UserError, match=r"version_1 begins in the middle .* resumes .*version_0"):
        compare(tmp_path)
    resumed.rename(tmp_path / "logs/version_0" / resumed.name)
    assert groups(tmp_path, value="val_accuracy") == {"logs": (1, 0.9)}


def test_a_run_that_logs_a_table_and_events_counts_once(events, write, tmp_path):
    write("cnn/history.csv", "epoch,loss,val_loss\n0,1,2\n")
    for split in ("train", "validation"):
        events(f"cnn/{split}", [(1, 0, "epoch_loss", 2)])
    assert groups(tmp_path, value="val_loss") == {"cnn": (1, 2)}


def test_weights_among_the_hyperparameters_are_no_settings(events, write, tmp_path):
    for version, (weights, score) in enumerate([("AQEB", 0.8), ("AgIC", 0.81)]):
        model = f"model: !!python/object:nets.Net\n  weights: !!binary {weights * 9}\n"
        write(f"logs/version_{version}/hparams.yaml", "lr: 0.001\n" + model)
        events(f"logs/version_{version}", [(10, 1, "val_accuracy", score)])
    assert groups(tmp_path, value="val_accuracy") == {"logs": (2, 0.805)}


NUMPY = """!!python/object/apply:numpy._core.multiarray.scalar
- !!python/object/apply:numpy.dtype {{args: [f8, false, true], state: !!python/tuple [3, <]}}
- !!binary {}"""


@pytest.mark.parametrize(
    ("form", "texts", "labels"),
    [
        ("!!python/name:nn.{} ''", ["ReLU", "Tanh"], ["nn.ReLU", "nn.Tanh"]),
        ("!!python/object:{} {{size: 3}}", ["A", "B"], ["A", "B"]),
        ("<function {} at 0x7f01>", ["a", "b"], ["<function a>", "<function b>"]),
        (NUMPY, ["AAAAAAAA4D8=", "AAAAAAAA0D8="], ["0.5", "0.25"]),
    ],
)
def test_objects_among_the_hyperparameters_tell_runs_apart(
    events, write, tmp_path, form, texts, labels
):
    for version, text in enumerate(texts):
        write(f"logs/version_{version}/hparams.yaml", f"x: {form.format(text)}\n")
        events(f"logs/version_{version}", curve(100, 100))
    assert list(groups(tmp_path, value="val_accuracy")) == [f"logs x={each}" for each in labels]
