import pytest

from holdover.comparison import compare
from holdover.config.compose import compose
from holdover.errors import UserError

TD3 = {"name": "td3", "gamma": 0.99, "target_noise": 0.2}
HERE = {"device": "cpu", "cpu": "Xeon", "threads": 2}


@pytest.fixture
def groups(tmp_path):
    def counted(**options):
        table = compare(tmp_path, value="success_rate", **options).table
        assert table["group"].is_unique
        return dict(zip(table["group"], table["runs"], strict=True))

    return counted


def fold(index, path="/data/cells", **more):
    data = {"name": "folder", "path": path, "fold": index, "folds": 3, "split_seed": 0}
    return {"data": data, **more}


def test_seeds_are_pooled_and_a_part_is_named_without_its_keys(add_run, groups):
    for seed in range(2):
        add_run({"seed": seed, "checkpoint.every": seed + 1, "profile": bool(seed)})
        add_run({"seed": seed, "agent": TD3, "device": ["auto", "cpu"][seed]})
    add_run({"agent": {"_target_": "mine.Agent", "width": 3}})
    assert groups() == {"agent=ddpg": 2, "agent=td3": 2, "agent=mine.Agent": 1}


def test_a_key_is_shown_where_it_varies_within_its_part(add_run, groups):
    add_run()
    add_run({"agent": TD3})
    add_run({"agent": TD3, "agent.gamma": 0.9})
    assert list(groups()) == [
        "agent=ddpg",
        "agent=td3 agent.gamma=0.99",
        "agent=td3 agent.gamma=0.9",
    ]


def test_a_second_difference_is_not_hidden_behind_the_first(add_run, groups):
    add_run({"batch_size": 128})
    add_run({"batch_size": 256, "agent": TD3}, {"device": "gpu"})
    assert list(groups()) == [
        "agent=ddpg batch_size=128 device=cpu",
        "agent=td3 batch_size=256 device=gpu",
    ]


def test_what_follows_from_a_choice_stays_out_of_labels(add_run, groups):
    add_run()
    add_run({"epochs": 6, "schedule.horizon": 1800, "schedule.stepsize": 600})
    add_run({"experiment": "fetch_push", "epochs": 50, "agent": TD3})
    assert list(groups()) == [
        "experiment=fetch_reach epochs=3",
        "experiment=fetch_reach epochs=6",
        "experiment=fetch_push",
    ]


def test_a_key_that_one_run_lacks_splits_groups(add_run, groups):
    add_run({"env": {"kwargs": {}}})
    add_run({"env": {"kwargs": {"g": 9.0}}})
    assert list(groups()) == ["env.kwargs.g=unset", "env.kwargs.g=9"]


def test_a_run_is_pooled_with_a_newer_one_whose_new_keys_change_nothing(add_run, groups):
    add_run()
    add_run({"seed": 1, "early_stop": None, "callbacks": [], "init_checkpoint": "last"})
    add_run({"early_stop": 2, "callbacks": []})
    assert groups() == {"early_stop=null": 2, "early_stop=2": 1}


@pytest.mark.parametrize("by", [(), "agent"])
@pytest.mark.parametrize(
    ("info", "shown"),
    [
        ({"device": "gpu (NVIDIA H100)"}, "device=gpu (NVIDIA H100)"),
        ({"cpu": "EPYC"}, "cpu=EPYC"),
        ({"threads": 8}, "threads=8"),
        ({"commit": "b" * 40}, "commit=bbbbbbbb"),
        ({"commit": "a" * 40 + "-dirty"}, "commit=aaaaaaaa-dirty"),
        ({"versions": {"jax": "0.11.0", "jaxlib": "0.11.0"}}, "jax=0.11.0"),
    ],
)
def test_machines_versions_and_commits_are_never_pooled(add_run, groups, info, shown, by):
    add_run()
    add_run({"seed": 1}, info)
    _, second = groups(by=by)
    assert second.endswith(shown)


def test_folds_of_different_sizes_are_pooled_wherever_the_data_lies(add_run, groups):
    for warmup in (0, 10):
        for index, horizon in enumerate([900, 930, 900]):
            schedule = {"name": "exp", "gamma": 0.01 ** (1 / (horizon - warmup))}
            schedule |= {"warmup": warmup, "horizon": horizon}
            config = fold(index, f"/node{index}/cells", schedule=schedule)
            add_run(config, {"fingerprint": f"f{index}"})
    assert groups() == {"schedule.warmup=0": 3, "schedule.warmup=10": 3}


def test_chosen_lengths_split_groups_even_across_folds(add_run, groups):
    for stepsize in (100, 200):
        for index, horizon in enumerate([900, 930]):
            lengths = {"schedule.stepsize": stepsize, "schedule.horizon": horizon}
            add_run(fold(index) | lengths, {"fingerprint": f"f{index}"})
    assert groups() == {"schedule.stepsize=100": 2, "schedule.stepsize=200": 2}


def test_a_chosen_horizon_splits_groups(add_run, groups):
    add_run()
    add_run({"seed": 1, "schedule.horizon": 90, "schedule.stepsize": 30})
    assert list(groups()) == ["schedule.horizon=900", "schedule.horizon=90"]


def test_other_data_splits_groups_and_a_copy_does_not(add_run, groups):
    for index in range(2):
        add_run(fold(index, "/cats"), {"fingerprint": f"cats{index}"})
        add_run(fold(index, "/dogs"), {"fingerprint": f"dogs{index}"})
    add_run(fold(0, "/copy-of-cats", seed=1), {"fingerprint": "cats0"})
    assert groups() == {"data.path=/cats": 3, "data.path=/dogs": 2}


def test_other_masks_split_groups_and_a_copy_of_them_does_not(add_run, groups):
    for seed, (masks, content) in enumerate([("/ann", "a"), ("/copy-of-ann", "a"), ("/bob", "b")]):
        add_run(fold(0, seed=seed) | {"data.masks": masks}, {"fingerprint": content})
    assert groups() == {"data.masks=/ann": 2, "data.masks=/bob": 1}


def test_data_that_changed_in_place_splits_groups(add_run, groups):
    add_run(fold(0), {"fingerprint": "old"})
    add_run(fold(0, seed=1), {"fingerprint": "new"})
    assert list(groups()) == ["fingerprint=old", "fingerprint=new"]


def test_by_pools_the_rest_and_says_so(add_run, groups, tmp_path):
    for seed in range(2):
        add_run({"seed": seed})
        add_run({"seed": seed, "agent": TD3})
    assert groups(by="seed") == {"seed=0": 2, "seed=1": 2}
    assert groups(by="agent.name") == {"agent=ddpg": 2, "agent=td3": 2}
    assert list(groups(by="run")) == ["run=0", "run=1", "run=2", "run=3"]
    assert "--by pools runs that differ in agent." in compare(tmp_path, by="seed").notes
    with pytest.raises(UserError, match="did you mean agent"):
        groups(by="agnet")


def code(**files):
    return {"code": {"holdover": "h1"} | {f"{name}.py": digest for name, digest in files.items()}}


def test_a_commit_does_not_split_runs_of_the_same_code(add_run, groups):
    for seed, commit in enumerate("ab"):
        add_run({"seed": seed}, code(loss="11") | {"commit": commit * 40})
    assert list(groups().values()) == [2]


@pytest.mark.parametrize("by", [(), "agent"])
def test_an_edited_file_is_a_choice_that_gets_a_verdict(add_run, tmp_path, by):
    for digest, scores in [("11", [1, 2, 3]), ("22", [11, 13, 14])]:
        for seed, score in enumerate(scores):
            add_run({"seed": seed}, code(my_loss=digest, same="00"), success_rate=[score])
    table = compare(tmp_path, by=by).table
    assert [label.split()[-1] for label in table.group] == ["my_loss.py=11", "my_loss.py=22"]
    assert table.verdict[1] == "better"


def test_a_file_that_follows_from_a_choice_stays_out_of_labels(add_run, groups):
    add_run({"agent": TD3}, code())
    add_run({"agent": {"_target_": "naf.Naf"}}, code(naf="11"))
    assert list(groups()) == ["agent=td3", "agent=naf.Naf"]
    add_run({"agent": {"_target_": "naf.Naf"}}, code(naf="22"))
    assert list(groups()) == ["agent=td3", "agent=naf.Naf naf.py=11", "agent=naf.Naf naf.py=22"]


def test_other_code_of_any_kind_splits_one_config(add_run, groups):
    add_run({"seed": 0}, code(a="11"))
    add_run({"seed": 1}, code(a="11", b="33"))
    add_run({"seed": 2}, code(a="11") | {"resumed_on": [code(a="22") | HERE]})
    assert list(groups()) == [
        "a.py=11 b.py=unset",
        "a.py=11 b.py=33",
        "a.py=11 then 22 b.py=unset",
    ]


def test_an_edit_of_holdover_itself_splits_groups(add_run, groups):
    for seed, digest in enumerate(["h1", "h2"]):
        add_run({"seed": seed}, {"code": {"holdover": digest}})
    assert list(groups()) == ["source=h1", "source=h2"]


@pytest.mark.parametrize(("prioritized", "count"), [(False, 1), (True, 2)])
def test_an_extended_run_with_a_fixed_rate_is_pooled(add_run, groups, prioritized, count):
    for seed, horizon in enumerate([300, 900]):
        schedule = {"name": "fixed", "base_lr": 0.1, "horizon": horizon}
        add_run({"seed": seed, "schedule": schedule, "replay.prioritized": prioritized})
    assert len(groups()) == count


def test_an_extended_run_with_another_schedule_stays_apart(add_run, groups):
    add_run()
    add_run({"seed": 1}, {"replanned": ["after epoch 1 of 1"]})
    assert list(groups()) == ["replanned=unset", "replanned=after epoch 1 of 1"]


def test_select_and_exclude(add_run, groups):
    for name in ("ddpg", "sac", "sac_auto"):
        for seed in range(2):
            add_run({"agent.name": name, "seed": seed})
    assert groups(select="SAC") == {"agent=sac": 2, "agent=sac_auto": 2}
    assert groups(exclude=["agent=sac", "seed=1"]) == {"agent=ddpg": 1, "agent=sac_auto": 1}
    assert groups(select=["ddpg", "auto seed=0"]) == {"agent=ddpg": 2, "agent=sac_auto": 1}
    with pytest.raises(UserError, match=r"matches no run.*'agent=ddpg'"):
        groups(exclude="ppo")
    with pytest.raises(UserError, match="leaves no run"):
        groups(exclude="agent")


def test_baseline_names_one_group(add_run, tmp_path):
    for name, score in [("ddpg", 0.2), ("sac", 0.4), ("sac_auto", 0.8)]:
        add_run({"agent.name": name}, success_rate=[score])
    assert list(compare(tmp_path).table["ratio"]) == [1, 2, 4]
    assert list(compare(tmp_path, baseline="sac").table["ratio"]) == [0.5, 1, 2]
    with pytest.raises(UserError, match="several groups; choose from 'agent=sac', 'agent=sac_a"):
        compare(tmp_path, baseline="sa")
    with pytest.raises(UserError, match="no group"):
        compare(tmp_path, baseline="ppo")


def test_an_object_from_python_is_labelled_with_what_differs(add_run, groups):
    add_run({"agent": TD3})
    add_run({"agent": TD3 | {"given": "Agent", "gamma": 0.9}})
    assert list(groups()) == ["agent=td3 agent.gamma=0.99", "agent=Agent (object) agent.gamma=0.9"]


def test_closures_with_different_values_are_two_groups(add_run, groups):
    for seed, delta in enumerate([1.0, 2.0, 2.0]):
        add_run({"seed": seed, "loss": {"given": "huber", "captured": {"delta": delta}}})
    assert groups() == {"loss.captured.delta=1": 1, "loss.captured.delta=2": 2}


@pytest.mark.parametrize(
    ("agent", "name"),
    [
        ({"_target_": "naf.NAF"}, "agent=naf.NAF"),
        ({"given": "Mine"}, "agent=Mine (object)"),
        (TD3 | {"critic_loss": {"_target_": "my.huber"}}, "agent=td3 agent.critic_loss=my.huber"),
    ],
)
def test_a_users_agent_goes_by_its_name_alone_and_beside_others(add_run, groups, agent, name):
    add_run({"agent": agent})
    assert list(groups()) == [name]
    add_run()
    assert list(groups()) == [name, "agent=ddpg"]
    add_run({"experiment": "gym"})
    assert name in next(iter(groups()))


def test_one_object_does_not_lengthen_the_labels_of_other_agents(add_run, groups):
    for agent in (TD3, {"name": "ddpg", "gamma": 0.5}, {"given": "Mine"}):
        add_run({"agent": agent})
    assert list(groups()) == ["agent=td3", "agent=ddpg", "agent=Mine (object)"]


def test_a_users_option_goes_by_its_files_name(add_run, groups, root):
    for name in ("sac_auto", "droq"):
        entries = compose(["experiment=pendulum", f"agent={name}"], root / "examples")
        add_run(entries | {"typed": [], "in_own_files": []})  # A run stores neither.
    assert list(groups()) == ["agent=sac_auto", "agent=droq"]
    assert list(groups(select="agent=droq")) == ["agent=droq"]
