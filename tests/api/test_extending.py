"""A user's own parts, from tests/outside and from Python; and promise 4, trust."""

import json
import shutil
from functools import partial
from pathlib import Path

import forked
import pytest
import yaml

import holdover
from holdover.config.compose import compose
from holdover.config.parts import Part
from holdover.config.schema import validate
from holdover.tasks.lookup import spec_of


def test_own_experiment_environment_and_critic_loss_from_a_folder_outside(outside):
    shutil.copytree(outside, "mine")
    code, said = forked.finished("train", "--config-dir", "mine", "experiment=line", "run_dir=run")
    assert code == 0, said
    assert "holdover eval run --trust" in said
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert last["success_rate"] >= 0.95
    assert last["td_error"] > 0
    code, said = forked.finished("eval", "run", "--json", "--trust")
    assert json.loads(said)["return"] == last["return"]


@pytest.mark.parametrize("prefix", ["", "+"])
def test_an_own_loss_is_what_the_critic_descends(prefix, tiny, outside):
    loss = [f"{prefix}agent.critic_loss.{key}" for key in ("_target_=my_parts.pull_to", "value=7")]
    fast = ("agent=ddpg", "schedule.base_lr=0.05", "rl.updates_per_cycle=50")
    run = holdover.train(*tiny, *loss, *fast, config_dir=outside)
    assert run.metrics.q_mean.iloc[-1] == pytest.approx(7, abs=0.1)


def test_own_agent_schedule_and_optimizer_as_config_groups(tiny, outside):
    groups = ("agent=three_critics", "schedule=halving", "optimizer=lion")
    run = holdover.train(*tiny, *groups, config_dir=outside)
    assert set(run.params["critic"]) == {"q1", "q2", "q3"}
    assert run.metrics.lr.tolist() == pytest.approx([0.004, 0.002])
    assert holdover.resume(run.path, "epochs=3", trust=True).epoch == 3


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("{_target_:my_parts.averaged}", "one value a sample"),
        ("{_target_:my_parts.logs_step}", "`step`, which is taken"),
        ("{_target_:my_parts.broken}", "rewards' (my_parts.py, line"),
        ("{_target_:my_parts.huber,detla:1}", "detla"),
        ("{_target_:my_parts.hubre}", "hubre"),
        ("my_parts.huber", "critic_loss._target_=module.name"),
    ],
)
def test_a_faulty_loss_is_refused_before_a_run_exists(loss, message, tiny, outside, cli):
    refused = cli("train", "--config-dir", outside, *tiny, f"agent.critic_loss={loss}")
    assert message in refused.refusal()
    assert not Path("runs").exists()


def test_objects_from_python_train_load_and_resume(tiny, my_envs, assert_same_run):
    def loss(nets, batch, key, power):
        errors = nets.q(batch.observation, batch.action) - nets.td_target(batch, key)
        return (abs(errors) ** power).sum(0), {}

    def agent(power):
        return holdover.rl.td3(hidden=[8], critic_loss=partial(loss, power=power))

    settings = [s for s in tiny if not s.startswith(("agent.", "env.id"))]
    settings += ["env.kwargs.longest=3"]
    objects = {"agent": agent(1.5), "env": my_envs.Counting}
    whole = holdover.train(*settings, **objects)
    half = holdover.train(*settings, "epochs=1", **objects)
    assert whole.replay.rows.later.max() == 2
    assert 1 <= holdover.load(half.path).act([300.0]).min() <= 5
    with pytest.raises(holdover.UserError, match="pass it again"):
        holdover.resume(half.path)
    with pytest.raises(holdover.UserError, match="not the one"):
        holdover.resume(half.path, **objects | {"agent": agent(2)})
    config = half.path / "config.yaml"  # as from a release whose agents had no such field
    config.write_text(config.read_text().replace("  imitate_for: 0\n", ""))
    assert "imitate_for" not in config.read_text()
    assert_same_run(holdover.resume(half.path, "epochs=2", **objects).path, whole.path)
    with pytest.raises(holdover.UserError, match="would have no effect"):
        holdover.train(*settings, "agent.gamma=0.5", **objects)
    with pytest.raises(holdover.UserError, match="no argument"):
        holdover.train(*settings, seed=1)


@pytest.fixture(scope="module")
def plain_run(tiny, tmp_path_factory):
    return holdover.train(*tiny, f"run_dir={tmp_path_factory.mktemp('plain')}").path


@pytest.fixture
def edited(plain_run, tmp_path, monkeypatch):
    """A copy of a run with a section of its config changed, beside a module that leaves a mark."""
    (tmp_path / "marker.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)

    def edit(section, change):
        path = Path(shutil.copytree(plain_run, "run"), "config.yaml")
        config = yaml.safe_load(path.read_text())
        config[section] |= change
        path.write_text(yaml.safe_dump(config))
        return path

    return edit


@pytest.mark.parametrize("command", ["inspect", "eval", "resume"])
@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("env", {"id": "marker:Pendulum-v1"}),
        ("env", {"kwargs": {"deep": [{"_target_": "marker.f"}]}}),
        ("agent", {"actor_loss": {"_target_": "marker.f"}}),
    ],
)
def test_a_run_that_names_code_needs_trust(command, section, change, edited, cli):
    edited(section, change)
    assert "--trust" in cli(command, "run").refusal()
    assert not Path("imported").exists()


def test_a_saved_config_is_plain_data(edited, cli):
    texts = ["${oc.env:HOME}", "\\${oc.env:HOME}", "${"]
    path = edited("env", {"kwargs": {"texts": texts}})
    assert list(holdover.load("run").config.env.kwargs.texts) == texts
    path.write_text("task: !!python/object/apply:importlib.import_module [marker]")
    assert "config.yaml" in cli("inspect", "run").refusal()
    assert not Path("imported").exists()


@pytest.fixture
def on_photos(root):
    """Four red and four blue pictures, which are one batch."""
    stored = root / "tests/promises/stored/format1/photos"
    shutil.copytree(stored, "photos", ignore=shutil.ignore_patterns("*.txt"))
    data = ["data.path=photos", "data.val_fraction=0"]
    small = ["model=small", "data.test_fraction=0", "data.size=8", "batch_size=8", "epochs=1"]
    return ["experiment=images", *data, *small]


def test_a_classifiers_own_loss_gets_its_arguments_and_the_class_weights(on_photos, outside):
    loss = ("loss._target_=my_parts.label_plus", "loss.value=2", "loss.class_weights=[1,3]")
    run = holdover.train(*on_photos, *loss, config_dir=outside)
    assert run.metrics.train_loss[0] == pytest.approx((1 * 2 + 3 * 3) / 4)
    assert holdover.resume(run, "epochs=2", trust=True).epoch == 2


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ("loss._target_=my_parts.one_number", "one value an image"),
        ("loss._target_=my_parts.label_plus", "value"),
        ("loss._target_=my_parts.one_number loss.label_smoothing=0.1", "has no effect"),
    ],
)
def test_a_mistake_in_a_classifiers_own_loss_costs_one_line(mistake, said, on_photos, outside, cli):
    assert said in cli("train", "--config-dir", outside, *on_photos, *mistake.split()).refusal()


def test_a_target_of_null_is_the_built_in_loss(tiny, on_photos, outside):
    agent = compose([*tiny, "agent.critic_loss._target_=null", "agent.critic_loss.delta=2"])
    assert validate(spec_of(agent).config, agent).agent.critic_loss is None
    images = compose([*on_photos, "loss._target_=null", "loss.value=2"], outside)
    assert len(validate(spec_of(images).config, images).plain()["loss"]) == 2


def test_equal_sections_give_equal_functions_so_that_seeds_share_compiled_code():
    def huber(delta):
        return Part(_target_="optax.huber_loss", delta=delta).resolve("loss")

    assert len({huber(2.0), huber(2.0), huber(3.0)}) == 2
    made_anew = {"_target_": "numpy.random.rand"}
    assert huber(made_anew) != huber(made_anew)
