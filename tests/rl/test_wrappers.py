"""`env.wrappers`, `env.log` and `env.success`, and what the log and `eval` say of episodes."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import holdover
from holdover import UserError

BONUS = "{_target_:my_envs.Bonus,amount:%s,only:%s}"
SCRIPTED = ["env.id=Scripted-v0", "epochs=1"]


@pytest.fixture(scope="module")
def run(tiny, my_envs, tmp_path_factory):
    wrappers = ",".join(BONUS % each for each in [(10, "train"), (100, "test"), (1000, "null")])
    settings = [*SCRIPTED, f"env.wrappers=[{wrappers}]", "env.log=[cost,bump]", "env.success=any"]
    return holdover.train(*tiny, *settings, f"run_dir={tmp_path_factory.mktemp('wrapped')}")


def test_each_wrapper_applies_to_its_use_and_the_log_has_both_kinds_of_episode(run):
    row = run.metrics.iloc[0]
    assert (row["train_return"], row["train_length"]) == (4 * 1010, 4)
    assert row["return"] == 4 * 1100
    assert set(run.replay.rows.reward.tolist()) == {1010}
    assert (row["cost"], row["bump"]) == (1 + 2 + 3 + 4, 1)
    assert (row["success_rate"], row["train_success_rate"]) == (1, 1)


def test_eval_takes_other_wrappers_and_another_rule_for_success(run):
    changed = run.evaluate("env.wrappers=[]", "env.success=last", "env.log=[cost]")
    assert changed == {"success_rate": 0, "return": 0, "cost": 10}
    assert run.evaluate("+env.wrappers=[{_target_:my_envs.Bonus,amount:1}]")["return"] == 4 * 1101


def test_eval_imports_a_wrapper_from_the_working_folder(run, cli):
    Path("doubling.py").write_text(
        "import gymnasium\n"
        "def by_seed(env): return gymnasium.wrappers.TransformReward("
        "env, lambda _: env.np_random_seed % 7)"
    )
    wrappers = "env.wrappers=[{_target_: doubling.by_seed}]"
    found = json.loads(cli("eval", run.path, wrappers, "eval.episodes=9", "--json", "--trust").out)
    returns = [4 * (episode["seed"] % 7) for episode in found["episodes"]]
    assert [episode["return"] for episode in found["episodes"]] == returns
    assert {(each["length"], each["success"], each["cost"]) for each in found["episodes"]} == {
        (4, 1, 10)
    }
    interval = stats.ttest_1samp(returns, 0).confidence_interval()
    assert found["intervals"]["return"] == pytest.approx(list(interval))
    assert found["intervals"]["success_rate"] == pytest.approx([0.025 ** (1 / 9), 1], abs=1e-4)
    assert run.episodes(wrappers, "eval.episodes=9").to_dict("records") == found["episodes"]


def test_wrappers_may_be_objects_which_a_resume_needs_again(tiny, my_envs):
    wrappers = [(lambda env: my_envs.Bonus(env, 1), "test"), lambda env: my_envs.Bonus(env, 2)]
    run = holdover.train(*tiny, *SCRIPTED, wrappers=wrappers)
    assert (run.metrics["return"][0], run.metrics.train_return[0]) == (12, 8)
    with pytest.raises(UserError, match="pass it again, as wrappers="):
        holdover.resume(run, "epochs=2")
    with pytest.raises(UserError, match="not the one"):
        holdover.resume(run, "epochs=2", wrappers=wrappers[1:])
    assert holdover.resume(run, "epochs=2", wrappers=wrappers).metrics["return"][1] == 12


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("env.wrappers=[{delay:1}]", "name your own as"),
        ("env.wrappers=[{_target_:my_envs.Bonus,amount:1,only:eval}]", "not an option"),
        ("env.wrappers=[{_target_:my_envs.Bonus}]", "amount"),
        ("env.wrappers=[{_target_:pprint.pformat}]", "expected a gymnasium.Env"),
        (
            "env.wrappers=[{_target_:gymnasium.wrappers.TimeAwareObservation,only:test}]",
            "must apply to both",
        ),
        ("env.log=[mode]", "one finite number, not 'hard'"),
        ("env.log=[return]", "own use for the name return"),
        ("env.log=[q_mean]", "logs a q_mean of its own"),
        ("env.success=first", "not an option"),
    ],
)
def test_a_mistake_costs_one_line(setting, said, tiny, my_envs, cli):
    assert said in cli("train", *tiny, *SCRIPTED, setting).refusal()


def test_eval_needs_no_wrapper_that_served_training_alone(tiny, my_envs):
    settings = [each for each in tiny if not each.startswith("env.id")]
    named = f"env.wrappers=[{BONUS % (1, 'null')}]"
    wrappers = [(lambda env: my_envs.Bonus(env, 2), "train")]
    run = holdover.train(*settings, "epochs=1", named, env=my_envs.Scripted, wrappers=wrappers)
    assert holdover.load(run, trust=True, env=my_envs.Scripted).evaluate()["return"] == 4


def test_a_key_that_no_info_has_is_named_with_its_likely_spelling(run, caplog):
    assert run.evaluate("env.log=[cots]")["cots"] == 0
    assert "did you mean cost" in caplog.text


def test_act_samples_the_policy(run):
    same = np.zeros((4000, 1))
    drawn = run.act(same, sample=True, seed=1)
    assert drawn.tolist() == run.act(same, sample=True, seed=1).tolist()
    assert run.act(same[0], sample=True) != run.act(same[0], sample=True)
    model = run.model.bind(run.variables)
    mean, log_std = model.policy(model.inputs(same[0]))
    before_tanh = np.arctanh(drawn[:, 0].astype(float).clip(-1 + 1e-7, 1 - 1e-7))
    assert stats.kstest(before_tanh, stats.norm(mean, np.exp(log_std)).cdf).pvalue > 0.01


def test_a_dict_observation_is_flattened_in_the_order_of_its_space():
    one = gym.spaces.Box(0, 9, (1,))
    for space, flat in [({"b": one, "a": one}, [1, 2]), ([("b", one), ("a", one)], [2, 1])]:
        spaces = holdover.rl.Spaces.of(gym.spaces.Dict(space), one)
        assert spaces.flatten({"a": [1], "b": [2]}).tolist() == flat
