import errno
import math
import shutil
import signal
import sys
from pathlib import Path

import pytest

from holdover.config.compose import parse
from holdover.errors import Interrupted, StopTraining
from holdover.runs.folder import RunFolder
from holdover.runs.metrics import Metric
from holdover.sweeps.plan import SweepFolder
from holdover.sweeps.scores import Pruner, medians

sampling = pytest.importorskip("holdover.sweeps.search")

X = "x=interval(-1,1)"


def peak(config, epoch):
    """Highest at x = 0.3. Seed 0, on which the trials run, is luckier than all others by 1."""
    if config["x"] > 0.8:
        return math.nan
    return epoch - abs(config["x"] - 0.3) + (config["seed"] == 0)


@pytest.fixture
def search(cli, job):
    return lambda *options: cli("train", "-m", *job, "hydra/sweeper=search", "run_dir=s", *options)


def trials(sweep="s"):
    return SweepFolder.at(sweep).plan().search.trials


def samples(text, count=60):
    space = {"x": sampling.dimension(parse(text, sweep=True))}
    return [space["x"].text(params["x"]) for params in sampling.ask(space, [], count, 0, True)]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x=a,b,a", "a b"),
        ("x=choice([1,2],[3])", "[1,2] [3]"),
        ("x=range(2,8,2)", "2 4 6"),
        ("x=range(3,0,-1)", "1 2 3"),
        ("x=range(0,0.4,0.1)", "0.0 0.1 0.2 0.3"),
        ("x=range(0.95,1,0.01)", "0.95 0.96 0.97 0.98 0.99"),
        ("x=int(interval(1,4))", "1 2 3"),
        ("x=tag(log,range(1,4))", "1 2 3"),
    ],
)
def test_a_range_has_the_values_that_it_has_in_a_grid(text, values):
    assert sorted(set(samples(text))) == values.split()


@pytest.mark.parametrize(("tag", "below"), [("tag(log,{})", 0.5), ("{}", 0.01)])
def test_an_interval_is_sampled_evenly_or_by_its_logarithm(tag, below):
    values = list(map(float, samples(f"x={tag.format('interval(1e-4,1)')}", 200)))
    assert all(1e-4 <= value < 1 for value in values)
    assert sum(value < 1e-2 for value in values) / 200 == pytest.approx(below, abs=0.1)


def test_a_narrow_interval_is_not_rounded_away():
    assert len(set(samples("x=interval(0.99999,1)", 20))) == 20


def test_a_median_needs_four_trials():
    assert medians([{1: 1, 2: 5}, {1: 2, 2: 5}, {1: 4, 2: 5}, {1: 9, 2: math.nan}]) == {1: 3}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("scores", "is_pruned"),
    [([0], False), ([0, 0], True), ([0, 5], False), ([6, 0], False), ([0] * 6, False)],
    ids=["warming up", "behind", "level", "once ahead", "at its end"],
)
def test_a_trial_is_pruned_when_its_best_is_behind_the_median(unbroken, sign, scores, is_pruned):
    shutil.copy(unbroken / "run.json", ".")
    run = RunFolder(Path.cwd())
    pruner = Pruner(run, Metric("m", sign > 0), dict.fromkeys(range(1, 7), 5 * sign), 6)
    *history, row = [{"epoch": e, "m": sign * score} for e, score in enumerate(scores, 1)]
    if is_pruned:
        with pytest.raises(StopTraining):
            pruner(None, row, history)
    else:
        pruner(None, row, history)
    assert (run.info().get("stopped") == "pruned") == is_pruned


@pytest.mark.parametrize("sign", [1, -1])
def test_a_search_finds_the_peak_and_scores_it_on_fresh_seeds(search, scripted, sign):
    def score(config, epoch):
        return sign * peak(config, epoch)

    scripted(score, higher_is_better=sign > 0)
    outcome = search(X, "epochs=3", "hydra.sweeper.n_trials=28")
    assert outcome.code == 0
    assert {trial.state for trial in trials()} == {"complete", "pruned", "failed"}
    for trial in trials():
        assert len(RunFolder(Path("s", trial.folder)).rows()) == trial.epoch
        assert (trial.epoch == 3) == (trial.state == "complete")
    fresh = [RunFolder.open(f"s/best/{number}") for number in range(5)]
    assert [run.config()["seed"] for run in fresh] == [1, 2, 3, 4, 5]
    (x,) = {run.config()["x"] for run in fresh}
    assert x == pytest.approx(0.3, abs=0.03)
    assert f"Its score was {sign * (4 - abs(x - 0.3)):.4g}" in outcome.err
    assert f"On 5 fresh seeds it is {sign * (3 - abs(x - 0.3)):.4g}" in outcome.err
    assert "holdover compare s/best\n" in outcome.err


def test_a_resumed_search_is_the_unbroken_one(cli, search, scripted):
    options = [X, "optimizer=adam,sgd", "epochs=3", "hydra.sweeper.n_trials=14"]
    unbroken = scripted(peak)
    search(*options, "run_dir=unbroken")
    stops = [unbroken[9].config, unbroken[-2].config]  # in the third round, and on a fresh seed

    def killed(config, epoch):
        if stops and config == stops[0] and stops.pop(0):
            raise Interrupted(signal.SIGTERM)
        return peak(config, epoch)

    requests = scripted(killed)
    assert search(*options).code == 128 + signal.SIGTERM
    assert cli("resume", "s", "--trust").code == 128 + signal.SIGTERM
    assert "On 5 fresh seeds" in cli("resume", "s", "--trust").err
    assert Path("s/sweep.json").read_text() == Path("unbroken/sweep.json").read_text()
    assert len(requests) == len(unbroken) + 2


@pytest.mark.slow
def test_a_search_goes_on_after_its_process_was_killed(cli, spawn, job, search):
    options = [X, "act=SIGKILL", "hydra.sweeper.n_trials=6", "hydra.sweeper.fresh_seeds=2"]
    killed = spawn("train", "-m", *job, "hydra/sweeper=search", *options, "run_dir=killed")
    assert killed.wait(timeout=300) == -signal.SIGKILL
    assert "On 2 fresh seeds" in cli("resume", "killed", "--trust").err
    assert search(*options).code == 0  # The act happens only once.
    assert trials("killed") == trials()


def test_a_failed_fresh_seed_is_counted_and_has_no_score(search, scripted):
    scripted(lambda c, epoch: math.nan if (c["seed"], epoch) == (1, 2) else c["seed"])
    outcome = search(X, "hydra.sweeper.n_trials=1", "hydra.sweeper.fresh_seeds=3")
    assert "On 2 fresh seeds it is 2.5 " in outcome.err
    assert "It failed on 1 of the 3 fresh seeds." in outcome.err


def test_a_fresh_seed_that_crashed_is_tried_again(cli, search, scripted):
    scripted(lambda c, _: "out of memory" if c["seed"] == 1 else c["seed"])
    outcome = search(X, "hydra.sweeper.n_trials=1", "hydra.sweeper.fresh_seeds=3")
    assert (outcome.code, "fresh seeds" in outcome.err) == (1, False)
    scripted(lambda c, _: c["seed"])
    assert "On 3 fresh seeds it is 2 " in cli("resume", "s", "--trust").err


@pytest.mark.parametrize(
    ("tested", "closing"),
    [(True, "On 2 fresh seeds its test_accuracy is 0.515 "), (False, "It has no test set")],
)
def test_the_closing_score_is_of_data_that_chose_nothing(search, scripted, tested, closing):
    def row(config, _epoch):
        test = {"test_accuracy": 1.5 - config["x"] + config["seed"] / 100}
        return {"val_accuracy": config["x"]} | (test if tested else {})

    requests = scripted(row, "val_accuracy")
    outcome = search("x=0,1", "hydra.sweeper.n_trials=8", "hydra.sweeper.fresh_seeds=2")
    assert closing in outcome.err
    assert [bool(request.callbacks) for request in requests] == [True, True, False, False]


@pytest.mark.parametrize("full_at", ["create", "append_row"])
def test_trials_that_found_the_disk_full_are_tried_again(cli, search, monkeypatch, full_at):
    write = getattr(RunFolder, full_at)

    def filling(run, *arguments):
        if run.path.name != "0":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(run, *arguments)

    sizes = [f"hydra.sweeper.{size}" for size in ("n_trials=3", "n_jobs=1", "fresh_seeds=0")]
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, full_at, filling)
        outcome = search(X, "epochs=1", *sizes)
    assert (outcome.code, "the best is" in outcome.err) == (1, False)
    assert cli("resume", "s", "--trust").code == 0
    assert [trial.state for trial in trials()] == ["complete"] * 3


def test_a_stored_search_that_tried_the_end_of_its_range_goes_on(cli, search, scripted, edit_plan):
    def stop(*_):
        raise Interrupted(signal.SIGTERM)

    def at_the_end(plan):
        plan["search"]["trials"][0]["params"]["x"], plan["jobs"][0]["config"]["x"] = 5, 1.0

    scripted(stop)
    search("x=range(0.95,1,0.01)", "hydra.sweeper.n_jobs=1", "hydra.sweeper.n_trials=3")
    edit_plan("s", at_the_end)
    requests = scripted(lambda config, _: config["x"])
    assert cli("resume", "s", "--trust").code == 0
    assert requests[0].config["x"] == requests[-1].config["x"] == 1


def test_a_search_does_not_go_on_with_other_config_files(cli, own, scripted):
    shutil.copytree(own, "own")
    scripted(peak)
    cli("train", "-m", "-cd", "own", "experiment=toy", "hydra/sweeper=search", X, "run_dir=s")
    path = Path("own/experiment/toy.yaml")
    path.write_text(path.read_text().replace("jitter: 1.0", "jitter: 2.0"))
    assert "now give other settings" in cli("resume", "s", "--trust").refusal()


@pytest.mark.parametrize(
    "change",
    [
        {"config_dir": "theirs"},
        "hydra.searchpath=[pkg://theirs]",
        r"+hydra.sweeper.params={hydra.searchpath:'[pkg://theirs]'}",
        r"+hydra.sweeper.params.a=1",
        "experiment=${oc.env:HOME}",
        "hydra.sweep.subdir=$\\{oc.env:HOME\\}",
        "+env._target_=theirs.Env",
    ],
)
def test_a_strangers_search_composes_nothing_of_theirs(cli, tiny, edit_plan, change):
    from holdover.sweeps.proposals import first_batch

    options = ["hydra/sweeper=search", "agent.gamma=interval(0.9,1)"]
    SweepFolder.at("s").write(first_batch([*tiny, *options], None))
    if isinstance(change, dict):
        edit_plan("s", lambda plan: plan.update(change))
    else:
        edit_plan("s", lambda plan: plan["search"]["overrides"].append(change))
    assert "add --trust" in cli("resume", "s").refusal()


def test_equal_trials_are_trained_once(search, scripted):
    requests = scripted(peak)
    assert search("x=0,0.3", "hydra.sweeper.fresh_seeds=0").code == 0
    assert (len(trials()), len(requests)) == (20, 2)


def test_a_search_ends_when_all_of_its_first_trials_fail(search, scripted):
    requests = scripted(lambda *_: "the rope broke")
    outcome = search(X, "hydra.sweeper.n_trials=500")
    assert (outcome.code, len(requests)) == (1, sampling.RANDOM_TRIALS)
    assert "the rope broke" in outcome.err


def test_real_workers_prune_and_a_killed_one_costs_one_trial(search):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    options = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=1", "act=SIGKILL", "jitter=0"]
    sizes = [f"hydra.sweeper.{size}" for size in ("n_trials=9", "n_jobs=5", "fresh_seeds=1")]
    assert search(X, *options, *sizes).code == 0
    states = [trial.state for trial in trials()]
    assert states[:5] == ["failed", *["complete"] * 4]
    pruned = RunFolder.open(f"s/{states.index('pruned')}")
    assert (len(pruned.rows()), pruned.info()["status"]) == (1, "finished")
    assert len(RunFolder.open("s/best/0").rows()) == 2


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("x=1", "nothing to vary"),
        (f"{X} seed=0,1", "the luckiest"),
        (f"{X} +env.id=a,b", "the easiest"),
        (f"{X} +data.split_seed=${{seed}}", "follows the seed"),
        ("x=interval(1,0)", "no values"),
        ("x=tag(log,interval(0,1))", "above 0"),
        ("x=tag(lg,interval(1,2))", "not lg"),
        ("y=interval(0,1)", "y is not a key"),
        ("epochs=range(0,1000)", "epochs=0"),
        ("optimizer.b1=interval(0,1.0001)", "optimizer.b1"),
        (f"{X} hydra.sweeper.n_trials=1e9", "hydra.sweeper.n_trials"),
    ],
)
def test_a_mistake_costs_one_line(search, mistake, named):
    assert named in search(*mistake.split()).refusal()
    assert list(Path().iterdir()) == []


def test_a_missing_extra_is_named(search, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "holdover[search]" in search(X).refusal()
