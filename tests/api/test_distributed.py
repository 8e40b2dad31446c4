"""`distributed=true`, with real processes on loopback."""

import json
import signal
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from harness.processes import together
from harness.small_runs import SMALL_RUNS, SMALL_VARIANTS, prepare

import holdover
from holdover.core.checkpoints import Checkpoints

HOLDOVER = Path(sys.executable).with_name("holdover")
OUTSIDE = Path(__file__).parents[1] / "outside"
OWN = [
    *("~experiment", "+task={_target_:my_team.TASK}", "epochs=4", "batch_size=12"),
    *("optimizer=nesterov", "schedule=plateau", "schedule.base_lr=0.05"),
    "callbacks=[{_target_:my_team.shrink}]",
]
PADDED = ["~experiment", "+task={_target_:my_team.PADDED}", "epochs=1", "batch_size=12"]
DIGITS = ["experiment=digits", "epochs=1", "batch_size=48", "optimizer=sgd", "augment.shift=0.1"]
DIGITS += ["data.val_fraction=0.05", "data.test_fraction=0.9"]

SCRIPT = f"""
import os, pathlib, socket, holdover
from contextlib import suppress
from holdover.api import precision
from holdover.core import team
from holdover.data import Split

team._SECONDS_TO_UNWIND = 600  # On a busy machine, one may meet a refusal long after the other.

def attempt(*overrides):
    try:
        holdover.train(*overrides, "distributed=true", config_dir={str(OUTSIDE)!r})
    except BaseException as error:
        print(type(error).__name__, error)

index = os.environ["HOLDOVER_PROCESS_INDEX"]
attempt(*{OWN}, "run_dir=unbroken")
attempt(*{PADDED}, "run_dir=padded")
attempt(*{OWN}, "run_dir=mixed", "seed=" + index)
attempt(*{OWN}, "run_dir=odd", "batch_size=7")
pathlib.Path(f"signal-{{index}}-5").write_text("15" if index == "1" else "0")
attempt(*{OWN}, "run_dir=signalled", "checkpoint.every=4", "eval.every=4")
precision.has_bf16 = lambda device: index == "0"
precision.speedup = lambda work, over: 2.0
attempt(*{OWN}, "run_dir=auto", "epochs=1", "precision=auto")

hosts = []
for fd in range(3, 256):
    with suppress(OSError), socket.fromfd(fd, socket.AF_INET6, socket.SOCK_STREAM) as found:
        if found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            hosts.append(found.getsockname()[0].removeprefix("::ffff:"))
print(*hosts)

take, sizes = Split.take, set()
Split.take = lambda self, rows: sizes.add(len(found := take(self, rows))) or found
run = holdover.train(*{DIGITS}, "distributed=true", "run_dir=digits")
print(run.epoch, 24 in sizes, 48 in sizes)
"""


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two processes that start several runs, since starting the processes takes longest."""
    folder = tmp_path_factory.mktemp("pair")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        ended = together([[sys.executable, "-c", SCRIPT]] * 2)
    assert [each.code for each in ended] == [0, 0], ended
    return folder, ended


def assert_close(one, other, atol):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=atol), one, other)


def test_two_processes_train_what_one_does_and_each_reads_half_a_batch(pair):
    folder, (first, second) = pair
    one, two = holdover.train(*DIGITS), holdover.load(folder / "digits")
    # Statistics over each half of a batch would differ by far more. Parameters are compared for a
    # smooth network below, since here rounding can put a ReLU's input on the other side of 0.
    assert_close(one.variables["batch_stats"], two.variables["batch_stats"], 2e-6)
    assert two.metrics.val_loss[0] == pytest.approx(one.metrics.val_loss[0], abs=1e-5)
    assert second.out.splitlines()[-1] == "1 True False"
    assert json.loads((two.path / "run.json").read_text())["device"] == "2 x cpu in 2 processes"
    assert ("epoch 1/1" in first.err, second.err) == (True, "")


def test_the_coordinator_and_gloo_listen_on_loopback_alone(pair):
    assert [each.out.splitlines()[3] for each in pair[1]] == ["127.0.0.1 127.0.0.1", "127.0.0.1"]


def test_the_leader_settles_an_automatic_precision_for_all(pair):
    run = holdover.load(pair[0] / "auto", trust=True)
    assert (run.config.precision, run.epoch) == ("bf16", 1)


def test_a_users_callback_runs_once_and_what_it_changes_reaches_all(pair):
    one = holdover.train(*OWN, config_dir=OUTSIDE)
    two = holdover.load(pair[0] / "unbroken", trust=True)
    assert_close(one.variables, two.variables, 1e-5)
    assert (two.path / "calls.txt").read_text().split() == ["1", "2", "3", "4"]


def test_a_batch_may_hold_typed_keys_and_change_its_shape_in_all_processes_alike(pair):
    one = holdover.train(*PADDED, config_dir=OUTSIDE)
    two = holdover.load(pair[0] / "padded", trust=True)
    np.testing.assert_allclose(two.metrics.train_loss, one.metrics.train_loss, rtol=1e-5)


def test_parts_that_come_to_differ_in_shape_end_all_with_one_line():
    train = [HOLDOVER, "train", "--config-dir", OUTSIDE, *PADDED, "seed=1", "distributed=true"]
    for each in together([train] * 2):
        (line,) = [x for x in each.err.splitlines() if not x.startswith("Training")]
        assert each.code == 2
        assert "parts differ in shape at step 2" in line


def test_each_process_writes_a_share_of_a_checkpoint_that_orbax_restores(pair):
    last = Checkpoints(pair[0] / "digits" / "checkpoints").newest_first()[0]
    shares = sorted(path.parent.name for path in last.path.glob("model/*/manifest.ocdbt"))
    assert shares == ["ocdbt.process_0", "ocdbt.process_1"]
    assert_close(ocp.PyTreeCheckpointer().restore(last.path / "model"), last.read("model"), 0)


def test_all_refuse_other_settings_and_a_batch_that_they_cannot_share(pair):
    folder, ended = pair
    for each in ended:
        mixed, odd = each.out.splitlines()[:2]
        assert "seed differs between process 0 and process 1" in mixed
        assert "batch_size: 2 processes cannot share 7 evenly" in odd
    assert not [*folder.glob("mixed"), *folder.glob("odd")]


def test_a_signal_to_one_makes_all_save_and_one_process_can_carry_on(pair):
    folder, ended = pair
    assert [each.out.splitlines()[2] for each in ended] == ["Interrupted stopped by SIGTERM"] * 2
    assert holdover.load(folder / "signalled", trust=True).epoch == 2
    alone = holdover.resume(folder / "signalled", trust=True)
    assert_close(alone.variables, holdover.load(folder / "unbroken", trust=True).variables, 1e-5)


def test_if_one_dies_the_other_ends_with_one_line_and_they_resume_exactly(pair, assert_same_run):
    train = [HOLDOVER, "train", "--config-dir", OUTSIDE, *OWN, "distributed=true", "run_dir=run"]
    resume = [HOLDOVER, "resume", "run", "--trust"]
    for command, victim, step in (train, 1, 6), (resume, 0, 13):
        Path(f"signal-{victim}-{step}").write_text("9")
        ended = together([command] * 2)
        survivor = ended[1 - victim]
        assert (ended[victim].code, survivor.code) == (-signal.SIGKILL, 1), ended
        lines = [x for x in survivor.err.splitlines() if not x.startswith(("Training", "epoch"))]
        assert len(lines) == 1, lines
        assert lines[0].startswith(f"error: process {victim} of the run has died")
    assert [each.code for each in together([resume] * 2)] == [0, 0]
    assert_same_run("run", pair[0] / "unbroken")


def test_an_agent_is_refused_with_the_reason(cli, tiny):
    assert "episodes that only its own process" in cli("train", *tiny, "distributed=true").refusal()


def test_a_process_that_knows_of_no_others_starts_no_run(cli):
    assert "start it with srun" in cli("train", *DIGITS, "distributed=true").refusal()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    ["experiment=digits", "experiment=diffusion_digits model.widths=[8] epochs=3 sample.steps=2"],
)
def test_two_processes_reach_the_validation_loss_of_one(settings):
    command = [HOLDOVER, "train", *settings.split(), "distributed=true", "run_dir=two"]
    assert [each.code for each in together([command] * 2)] == [0, 0]
    one, two = holdover.train(*settings.split()), holdover.load("two")
    assert two.metrics.val_loss.iloc[-1] == pytest.approx(one.metrics.val_loss.iloc[-1], abs=1e-3)


DIES_IN_EPOCH_2 = """
import os, sys
from holdover.cli import main
from holdover.tasks.vision.feed import Feed

def rows(feed, step, rows=Feed.rows):
    if step == feed.steps_per_epoch * 3 // 2:
        os.kill(os.getpid(), 9)
    return rows(feed, step)

Feed.rows = rows
main(sys.argv[1:])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", ["experiment=digits", "experiment=diffusion_digits model.widths=[8] sample.steps=2"]
)
def test_after_a_kill_two_processes_reach_the_bits_of_an_unbroken_run(settings, assert_same_run):
    train = ["train", *settings.split(), "epochs=3", "checkpoint.every=1", "distributed=true"]
    assert [each.code for each in together([[HOLDOVER, *train, "run_dir=unbroken"]] * 2)] == [0, 0]
    starts = [HOLDOVER], [sys.executable, "-c", DIES_IN_EPOCH_2]
    ended = together([[*start, *train, "run_dir=run"] for start in starts])
    assert [each.code for each in ended] == [1, -signal.SIGKILL], ended
    assert Checkpoints(Path("run/checkpoints")).newest_first()[0].position().epochs == 1
    assert [each.code for each in together([[HOLDOVER, "resume", "run"]] * 2)] == [0, 0]
    assert_same_run("run", "unbroken")


@pytest.mark.slow
def test_every_task_that_takes_gradient_steps_trains_in_two_processes_as_in_one():
    prepare()
    runs = {name: f"{x} epochs=2".split() for name, x in (SMALL_RUNS | SMALL_VARIANTS).items()}
    del runs["reinforce"]
    code = f"""import holdover
for name, settings in {runs}.items():
    holdover.train(*settings, "distributed=true", "run_dir=two/" + name)"""
    ended = together([[sys.executable, "-c", code]] * 2, timeout=1500)
    assert [each.code for each in ended] == [0, 0], ended
    for name, settings in runs.items():
        one, two = holdover.train(*settings).metrics, holdover.load(f"two/{name}").metrics
        np.testing.assert_allclose(two.train_loss, one.train_loss, rtol=1e-3, err_msg=name)
