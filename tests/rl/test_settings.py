"""The functions that make an agent: their signatures, their checks, and their record in a run."""

import inspect
import pydoc
from dataclasses import replace

import numpy as np
import pytest
import yaml

import holdover
from holdover import UserError, rl
from holdover.config.compose import compose
from holdover.config.objects import check_objects, record_objects
from holdover.config.schema import validate
from holdover.tasks.reinforce import SPEC
from holdover.tasks.reinforce.agents import for_own_agent, make_algorithm
from holdover.tasks.reinforce.checks import refuse_idle_keys

NAMES = ["ddpg", "td3", "sac", "sac_auto", "tqc", "crossq", "xqc", "dqn"]


def section_of(*overrides):
    return validate(SPEC.config, compose(["experiment=gym", "env.id=any", *overrides])).agent


def recorded(agent):
    return record_objects(SPEC.objects, {"agent": {}}, {"agent": agent})["agent"]


@pytest.mark.parametrize("name", NAMES)
def test_python_and_conf_have_the_same_keys_and_defaults_and_help_explains_each(name):
    make, section = getattr(rl, name), section_of(f"agent={name}")
    keys = set(compose(["experiment=gym", f"agent={name}"])["agent"]) - {"name"}
    keys -= {"value_floor"} if name == "dqn" else set()  # The run applies it.
    others = {"stochastic", "learn_alpha", "spaces", "optimizer", "dtype"}
    assert set(inspect.signature(make).parameters) - others == keys
    assert all(f"    {key}: " in make.__doc__ for key in keys)
    assert "gamma: float = 0.99" in pydoc.render_doc(make)
    assert make_algorithm(section, {}) == make()
    assert recorded(make()) == section.plain()


@pytest.mark.parametrize(
    ("key", "value", "rule"),
    [
        ("gamma", 2.0, "less than or equal to 1"),
        ("gamma", "high", "a valid number"),
        ("tau", 0, "greater than 0"),
        ("policy_delay", 1.5, "a valid integer"),
        ("critics", 0, "greater than or equal to 1"),
        ("hidden", 16, "a valid list"),
        pytest.param("hidden", [8] * 257, "up to 256 entries", id="deep"),
        ("critic_hidden", [8, 0], "critic_hidden.1"),
        ("target_clip", [0, -1], "low below high"),
        ("normalize", "no", "a boolean"),
        ("actor_lr", float("nan"), "a finite number"),
        ("activation", "rleu", "did you mean relu"),
        ("alpha", 0, "greater than 0"),
    ],
)
def test_a_bad_value_is_refused_in_python_in_the_words_of_the_command_line(key, value, rule):
    with pytest.raises(UserError, match=rule) as in_python:
        rl.sac_auto(**{key: value})
    with pytest.raises(UserError) as in_config:
        make_algorithm(section_of(f"agent.{key}={value}"), {})
    assert str(in_python.value) == str(in_config.value)


def test_every_way_to_make_an_agent_checks_its_arguments():
    for make in rl.td3, rl.TD3, lambda **changes: replace(rl.sac(), **changes):
        with pytest.raises(UserError, match=r"agent\.gamma"):
            make(gamma=2.0)
    with pytest.raises(UserError, match="did you mean gamma"):
        rl.td3(gama=0.9)
    with pytest.raises(UserError, match="must be a function"):
        rl.td3(critic_loss="huber")
    assert rl.td3(hidden=np.array([8, 8]), tau=np.float32(0.5)) == rl.td3(hidden=[8, 8], tau=0.5)


def test_another_agents_option_is_refused_with_the_way_to_mix_them():
    with pytest.raises(
        UserError, match="no argument target_noise; to mix agents, write a subclass"
    ):
        rl.sac(target_noise=0.2)


OFFLINE = "rl.steps_per_cycle=0 replay.preload=data"
OWN_NETWORKS = "agent.actor._target_=holdover.rl.MLP agent.critic._target_=holdover.rl.MLP"


def check_keys(overrides, agent=None):
    config = validate(SPEC.config, compose(overrides.split()))
    refuse_idle_keys(config, agent or make_algorithm(config.agent, {}), is_object=bool(agent))


@pytest.mark.parametrize(
    ("usable", "idle"),
    [
        ("experiment=pendulum agent=crossq", "agent.tau=0.1"),
        (f"experiment=fetch_push {OFFLINE}", "agent.action_noise=0.2"),
        (f"experiment=fetch_push {OFFLINE} rl.random_steps=0", "rl.patience=5"),
        (f"experiment=cartpole {OFFLINE}", "rl.random_decay=100"),
        ("experiment=fetch_push stop_at=null", "stop_confidence=0.99"),
        ("experiment=pendulum rl.random_steps=0", "agent.random_hold=3"),
        ("experiment=fetch_reach agent.action_noise=0 agent.noise_hold=1", "agent.noise_hold=3"),
        ("experiment=mujoco agent.critics=1", "agent.optimistic=true"),
        ("experiment=fetch_reach agent.target_noise=0", "agent.target_noise_clip=0.1"),
        (f"experiment=pendulum {OWN_NETWORKS}", "agent.layer_norm=true"),
    ],
)
def test_a_typed_key_without_effect_is_refused_and_a_recipes_is_not(usable, idle):
    check_keys(usable)
    with pytest.raises(UserError, match=f"^{idle.partition('=')[0]} has no effect"):
        check_keys(f"{usable} {idle}")


@pytest.mark.parametrize("recipe", ["mujoco", "fetch_push"])
@pytest.mark.parametrize("name", ["td3", "xqc"])
def test_a_copy_of_an_agent_takes_from_a_recipe_what_the_agent_takes(recipe, name):
    def made(*overrides):
        config = validate(SPEC.config, compose([f"experiment={recipe}", *overrides]))
        agent = make_algorithm(for_own_agent(config).agent, {})
        return replace(agent, value_floor=None, imitate_for=None)  # The run applies these.

    copy = f"agent={name}", f"agent._target_=holdover.rl.{name.upper()}"
    assert made(*copy) == made(copy[0])
    with pytest.raises(UserError, match=r"agent\.quantiles: .* takes no such argument"):
        made(*copy, "agent.quantiles=5")


def config_from_files(folder, *overrides, **files):
    for name, text in files.items():
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "mine.yaml").write_text(text)
    return for_own_agent(validate(SPEC.config, compose(overrides, folder)))


def recipe_on(base, agent, rest=""):
    return f"# @package _global_\ndefaults: [{base}, override /agent: {agent}, _self_]\n{rest}"


BUILT_IN_OR_A_COPY = ["defaults: [td3, _self_]\n", "_target_: holdover.rl.TD3\n"]


@pytest.mark.parametrize("option", BUILT_IN_OR_A_COPY)
@pytest.mark.parametrize("chosen", ["experiment=mujoco agent=mine", "experiment=mine"])
def test_a_recipes_key_for_another_agent_is_not_stored(chosen, option, tmp_path):
    files = {"agent": option, "experiment": recipe_on("mujoco", "mine")}
    section = config_from_files(tmp_path, *chosen.split(), **files).agent
    assert "optimistic" not in section.plain()
    assert make_algorithm(section, {}).critic_hidden == (256, 256, 256)


@pytest.mark.parametrize("option", BUILT_IN_OR_A_COPY)
@pytest.mark.parametrize("chosen", ["experiment=gym env.id=any agent=mine", "experiment=mine"])
def test_an_idle_key_in_an_agents_own_file_is_refused(chosen, option, tmp_path):
    files = {"agent": f"{option}alpha: 0.3", "experiment": recipe_on("mujoco", "mine")}
    with pytest.raises(UserError, match=r"agent\.alpha"):
        make_algorithm(config_from_files(tmp_path, *chosen.split(), **files).agent, {})


@pytest.mark.parametrize("option", BUILT_IN_OR_A_COPY)
def test_the_keys_of_a_users_recipe_bind_only_the_agent_that_it_chose(option, tmp_path):
    files = {"agent": option, "experiment": recipe_on("mujoco", "mine", "agent: {alpha: 0.3}")}
    with pytest.raises(UserError, match=r"agent\.alpha"):
        make_algorithm(config_from_files(tmp_path, "experiment=mine", **files).agent, {})
    files["experiment"] = recipe_on("mujoco", "sac", "agent: {alpha: 0.3}")
    assert config_from_files(tmp_path, "experiment=mine", **files).agent.alpha == 0.3
    section = config_from_files(tmp_path, "experiment=mine", "agent=mine", **files).agent
    assert "alpha" not in section.plain()


def test_a_recipe_may_build_on_the_users_recipe_for_another_agent(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/base.yaml").write_text(
        recipe_on("mujoco", "sac", "agent: {alpha: 0.3}")
    )
    config = config_from_files(tmp_path, "experiment=mine", experiment=recipe_on("base", "td3"))
    assert config.agent.name == "td3"


@pytest.mark.parametrize("chosen", ["experiment=cartpole", "experiment=pendulum agent=ppo"])
@pytest.mark.parametrize("key", ["critic", "actor_loss"])
def test_a_named_part_that_the_agent_lacks_is_refused(chosen, key):
    with pytest.raises(UserError, match=rf"agent\.{key} is not a key of"):
        validate(SPEC.config, compose([*chosen.split(), f"agent.{key}._target_=my.Part"]))


@pytest.mark.parametrize("chosen", ["+tune@agent=mine", "+tune@agent=[mine]"])
def test_an_idle_key_from_a_group_of_the_users_is_refused(chosen, tmp_path):
    with pytest.raises(UserError, match=r"agent\.alpha"):
        config_from_files(tmp_path, "experiment=pendulum", "agent=td3", chosen, tune="alpha: 0.3")


def test_a_run_that_stored_another_agents_key_still_acts(tiny):
    run = holdover.train(*tiny, "epochs=1", "agent._target_=holdover.rl.TD3")
    stored = yaml.safe_load((path := run.path / "config.yaml").read_text())
    stored["agent"]["optimistic"] = True
    path.write_text(yaml.safe_dump(stored))
    observation = np.ones(3, np.float32)
    assert holdover.load(run.path, trust=True).act(observation) == run.act(observation)


@pytest.mark.parametrize("recipe", ["mujoco", "fetch_push", "fetch_pick", "pendulum"])
def test_a_recipe_leaves_td3_and_sac_their_two_critics(recipe):
    for name in "td3", "sac":
        config = validate(SPEC.config, compose([f"experiment={recipe}", f"agent={name}"]))
        assert make_algorithm(config.agent, {}).critics == 2


def test_an_argument_without_effect_is_refused_in_python_too():
    check_keys("experiment=pendulum", rl.crossq())
    with pytest.raises(UserError, match=r"agent\.tau has no effect on CrossQ"):
        check_keys("experiment=pendulum", rl.crossq(tau=0.1))


def test_an_object_is_recorded_as_the_config_of_the_same_settings():
    typed = section_of("agent=td3", "agent.gamma=0.9", "agent.hidden=[8]", "agent.critics=3")
    assert recorded(rl.td3(gamma=0.9, hidden=(8,), critics=3)) == typed.plain()
    assert recorded(rl.ddpg(stochastic=True)) != recorded(rl.ddpg())

    def pulling_to(value):
        return lambda nets, batch, key: ((nets.q(*batch[:2]) - value) ** 2, {})

    one, other = (recorded(rl.td3(critic_loss=pulling_to(value))) for value in (1, 2))
    assert one["name"] == "td3"
    assert [key for key in one if one[key] != other[key]] == ["critic_loss"]


def test_an_object_is_still_recognised_by_a_record_that_lists_its_fields():
    old = {"given": "Agent", "critics": 2, "stochastic": False, "gamma": 1, "target_clip": [-5, 0]}
    old |= {"critic_loss": "squared_td_error", "actor_loss": "deterministic_policy_loss"}
    check_objects(SPEC.objects, {"agent": old}, {"agent": rl.td3(gamma=1, target_clip=(-5, 0))})
    with pytest.raises(UserError, match="gamma was 1"):
        check_objects(SPEC.objects, {"agent": old}, {"agent": rl.td3(target_clip=(-5, 0))})


def test_an_object_does_not_pass_for_the_loss_that_a_run_names():
    saved = section_of("agent=td3", "agent.critic_loss._target_=my.loss").plain()
    with pytest.raises(UserError, match="not the one"):
        check_objects(SPEC.objects, {"agent": saved}, {"agent": rl.td3()})


def takes_the_first_keys(hidden, critic_loss, **settings):
    assert not settings.keys() & {"critics", "critic_hidden", "activation", "actor", "critic"}
    return rl.sac(hidden=hidden, critic_loss=critic_loss, critics=3, **settings)


def test_a_users_agent_that_extends_ours_gets_no_key_that_it_left_null():
    section = section_of("agent=sac", f"agent._target_={__name__}.takes_the_first_keys")
    assert make_algorithm(section, {}) == rl.sac(critics=3, value_floor=False, imitate_for=0)
