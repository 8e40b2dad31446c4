import math
import signal
from pathlib import Path

import numpy as np
import pytest
from until_decided_errors import EQUAL, simulate

import holdover
from holdover.errors import Interrupted
from holdover.runs.folder import RunFolder
from holdover.sweeps.plan import SweepFolder
from holdover.sweeps.proposals import first_batch
from holdover.sweeps.until_decided import next_counts, pocock_level, standing


def noisy(config, _epoch):
    """Normal with a deviation of 1 around x, and independent between choices."""
    return config["x"] + np.random.default_rng([config["seed"], int(10 * config["x"])]).normal()


@pytest.fixture
def decide(cli, job):
    return lambda *options: cli(
        "train", "-m", *job, "hydra/sweeper=until_decided", "run_dir=s", *options
    )


def seeds_by_x(sweep="s"):
    seeds = {}
    for job in SweepFolder.at(sweep).plan().jobs:
        seeds.setdefault(job.config["x"], []).append(job.config["seed"])
    return seeds


def verdicts(sweep="s"):
    table = holdover.compare(sweep, value="score").table
    return {
        row.group: row.verdict if isinstance(row.verdict, str) else None
        for row in table.itertuples()
    }


@pytest.mark.parametrize(
    ("looks", "error_rate", "level"),
    [(1, 0.05, 0.05), (2, 0.05, 0.0294), (5, 0.05, 0.0158), (20, 0.05, 0.0075), (5, 0.01, 0.0028)],
)
def test_the_level_is_that_of_pococks_table(looks, error_rate, level):
    assert pocock_level(range(1, looks + 1), error_rate) == pytest.approx(level, abs=6e-5)


@pytest.mark.parametrize(("choices", "scores"), EQUAL)
def test_equal_choices_seldom_have_a_winner(choices, scores):
    assert simulate(choices, scores, gap=0, trials=250)["false_winner"] <= 0.06


@pytest.mark.parametrize(("choices", "seeds"), [(2, 10), (5, 12)])
def test_a_gap_of_two_deviations_is_found_with_about_half_the_budget(choices, seeds):
    found = simulate(choices, "normal", gap=2, trials=150)
    assert found["true_winner"] >= 0.9
    assert found["mean_seeds"] <= seeds


def test_the_luck_that_a_seed_gives_to_all_choices_hides_no_gap():
    luck = np.array([0, 30, 10, 40, 20])
    ahead = luck + np.array([1, 1.1, 0.9, 1.1, 0.9])
    assert standing([luck.tolist(), ahead.tolist()], 0.01, higher_is_better=True).winner == 1


def test_a_choice_comes_back_when_the_leaders_later_seeds_no_longer_beat_it():
    dropped, leader = [0.0, 0.1, 0.2, 0.1, 0.0], [1.0, 1.1, 1.2, 1.1, 1.0]
    assert standing([dropped, leader], 0.01, higher_is_better=True).winner == 1
    assert standing([dropped, leader], 0.01, higher_is_better=False).winner == 0
    later = standing([dropped, [*leader, -1, -1, 3]], 0.01, higher_is_better=True)
    assert later.winner is None
    assert next_counts([5, 8], later.contenders, [5, 8, 11]) == [8, 11]


def test_a_choice_that_mostly_has_no_score_takes_no_part():
    found = standing([[9, 9.1, *[math.nan] * 3], [0, 1, 0, 1, 0]], 0.01, higher_is_better=True)
    assert (found.leader, found.contenders, found.winner) == (1, [1], None)


def test_a_choice_does_not_win_by_the_runs_that_survived():
    survivors = [9, 9.1, 9.3, 9.1, 9, 9.2, 9, math.nan]
    assert standing([survivors, [0, 1] * 4], 0.01, higher_is_better=True).winner is None
    assert standing([survivors, [0, 1] * 4], 0.01, higher_is_better=False).winner == 1


def test_each_environment_has_a_race_of_its_own(cli, tiny, scripted):
    def returns(config, _epoch):
        is_pendulum, is_sac = config["env"]["id"] == "Pendulum-v1", config["agent"]["name"] == "sac"
        luck = np.random.default_rng([config["seed"], is_sac]).normal()
        return 1000 * is_pendulum + 50 * (is_sac == is_pendulum) + luck

    scripted(returns, "return")
    options = ["env.id=Pendulum-v1,MountainCarContinuous-v0", "agent=td3,sac", "epochs=1"]
    outcome = cli("train", "-m", *tiny, *options, "hydra/sweeper=until_decided", "run_dir=s")
    assert "Decided: env.id=Pendulum-v1 agent=sac is the best" in outcome.err
    assert "Decided: env.id=MountainCarContinuous-v0 agent=td3 is the best" in outcome.err
    level = SweepFolder.at("s").plan().decision.level
    assert level == pytest.approx(pocock_level([5, 8, 11, 14, 17, 20], 0.04 / 2))
    assert holdover.compare("s").table.verdict.tolist().count("worse") == 2


def test_each_data_set_has_a_race_of_its_own():
    options = ["experiment=digits", "data=mnist,fashion_mnist", "data.size=16,28"]
    decision = first_batch([*options, "hydra/sweeper=until_decided"], None).decision
    tasks = [choice.task.removeprefix("data.name=") for choice in decision.choices]
    assert (decision.per, tasks) == (["data.name"], ["mnist"] * 2 + ["fashion_mnist"] * 2)


@pytest.mark.parametrize(("metric", "winner"), [("return", "x=0"), ("val_return", "x=9")])
def test_held_out_episodes_decide_and_a_test_set_never(decide, scripted, metric, winner):
    scripted(lambda c, e: {metric: noisy(c, e), "test_return": -noisy(c, e)}, metric)
    assert f"Decided: {winner} is" in decide("x=0,9", "epochs=1").err


def test_a_run_that_was_extended_alone_counts_at_the_sweeps_length(cli, decide, scripted):
    scripted(noisy)
    decide("x=0,9", "epochs=1")
    RunFolder.open("s/0").append_row({"epoch": 2, "score": 1000})
    assert "Decided: x=9 is the best" in cli("resume", "s", "--trust").err


def test_losers_are_dropped_and_compare_agrees(decide, scripted):
    scripted(noisy)
    outcome = decide("x=0,18.5,20", "seed=100")
    assert outcome.code == 0
    assert "Decided: x=20 is the best" in outcome.err
    seeds = seeds_by_x()
    assert seeds[0] == [100, 101, 102, 103, 104]
    assert 5 < len(seeds[20]) == len(seeds[18.5]) < 20
    assert verdicts() == {"x=0": "worse", "x=18.5": "worse", "x=20": None}


def test_compare_decides_nothing_that_the_sweep_could_not(decide, scripted):
    # On these 8 pairs, Student's t is 2.6 and p is 0.033: under 0.05, but not after 4 looks.
    scripted(lambda config, _: config["x"] * (1 - (-1) ** config["seed"]))
    outcome = decide("x=0,1", "hydra.sweeper.max_seeds=8", "hydra.sweeper.seeds_per_round=1")
    assert (outcome.code, len(seeds_by_x()[0])) == (0, 8)
    assert "Undecided: 8 seeds each do not tell x=0 and x=1 apart" in outcome.err
    assert verdicts() == {"x=0": "undecided", "x=1": None}
    Path("s/sweep.json").unlink()
    assert set(verdicts().values()) == {None, "better"}


def test_lower_is_better_where_the_metric_says_so(decide, scripted):
    scripted(noisy, "cost", higher_is_better=False)
    assert "Decided: x=0 is the best" in decide("x=9,0", "hydra.sweeper.max_seeds=5").err


def test_a_resume_goes_on_with_the_rounds(cli, job, decide, scripted):
    def killed_in_the_second_round(config, epoch):
        if config["seed"] == 6:
            raise Interrupted(signal.SIGTERM)
        return noisy(config, epoch)

    scripted(killed_in_the_second_round)
    options = ["x=18.5,20", "epochs=1"]
    assert "holdover resume s --trust\n" in decide(*options).err
    assert "start a new sweep" in cli("resume", "s", "--trust", "epochs=9").refusal()
    requests = scripted(noisy)
    assert "Decided: x=20" in cli("resume", "s", "--trust", "device=cpu").err
    assert min(request.config["seed"] for request in requests) == 6
    assert {request.config["device"] for request in requests} == {"cpu"}
    decide(*options, "run_dir=unbroken")
    assert seeds_by_x() == seeds_by_x("unbroken")
    again = cli("resume", "s", "--trust")
    assert "Running" not in again.err
    assert "Decided: x=20" in again.err


def test_jobs_that_ran_two_versions_of_a_file_decide_nothing(cli, decide, scripted):
    def edited_on_the_way(config, epoch):
        RunFolder(requests[-1].path).update_info(code={"toy.py": str(config["seed"] < 3)})
        return noisy(config, epoch)

    requests = scripted(edited_on_the_way)
    outcome = decide("x=0,9", "epochs=1")
    assert (outcome.code, "Decided" in outcome.err) == (1, False)
    assert "toy.py was edited while the sweep ran" in outcome.err
    assert "Decided: x=9" in cli("resume", "s", "--trust", "--changed-code").err


def test_a_divergence_is_a_result_and_a_crash_is_tried_again(cli, decide, scripted):
    def diverging(config, epoch):
        return math.nan if (config["x"], epoch) == (50, 2) else noisy(config, epoch)

    scripted(lambda c, epoch: "out of memory" if c["seed"] == 2 else diverging(c, epoch))
    outcome = decide("x=0,9,50", "hydra.sweeper.max_seeds=8")
    assert outcome.code == 1
    assert "Decided" not in outcome.err
    scripted(diverging)
    outcome = cli("resume", "s", "--trust")
    assert outcome.code == 0
    assert "Decided: x=9 is the best" in outcome.err
    assert "0 of 5  failed" in outcome.err
    assert verdicts() == {"x=0": "worse", "x=9": None, "x=50": "undecided"}


def test_compare_agrees_with_a_sweep_that_really_trains(decide):
    outcome = decide("bonus=0,50", "epochs=1", "hydra.sweeper.max_seeds=5")
    assert "Decided: bonus=50 is the best, and leads by 50 in score" in outcome.err
    assert verdicts() == {"bonus=0": "worse", "bonus=50": None}


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("x=1", "two choices or more"),
        ("x=1,1", "listed twice"),
        ("x=0,1 seed=0,1", "hydra.sweeper.max_seeds"),
        ("x=0,1 seed=a", "seed"),
        ("x=0,1 hydra.sweeper.max_seeds=3", "at least min_seeds"),
        ("x=0,1 hydra.sweeper.min_seeds=2 hydra.sweeper.max_seeds=3", "could never decide"),
        ("x=0,1 hydra.sweeper.seeds_per_round=0", "hydra.sweeper.seeds_per_round"),
        ("x=0,1 +data.fold=0 +data.split_seed=${seed}", "data.split_seed"),
        ("+env.id=a,b", "env.id=a has only one choice"),
        ("x=range(1000)", "the limit is 10,000"),
        ("x=0,1 hydra.sweeper.max_seeds=5 hydra.sweep.subdir=${x}", "two jobs would write"),
    ],
)
def test_a_mistake_costs_one_line(decide, mistake, named):
    assert named in decide(*mistake.split()).refusal()
    assert list(Path().iterdir()) == []
