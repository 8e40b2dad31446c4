"""A new run that starts from another's weights and buffers."""

import json
import shutil
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import holdover
from holdover.core.transfer import match
from holdover.diffusion import NoiseSchedule


@pytest.fixture
def walk(outside):
    return partial(holdover.train, "experiment=walk", config_dir=outside)


def first(run):
    return holdover.load(run, checkpoint=0, trust=True)


def assert_same_trees(one, other):
    jax.tree.map(assert_array_equal, one, other)


def test_it_says_and_records_what_it_took_and_resumes_without_its_source(walk, capsys):
    source = walk("errors=[3,1,2]", "epochs=3", "run_dir=source")
    settings = ("init_from=source", "init_checkpoint=best", "width=4", "epochs=2")

    def interrupt(state, row):
        if source.path.exists():
            raise KeyboardInterrupt

    capsys.readouterr()
    with pytest.raises(KeyboardInterrupt):
        walk(*settings, "run_dir=new", callbacks=interrupt)
    said = capsys.readouterr().err
    assert "after its epoch 2" in said
    assert "Starting anew: wide;" in said
    shutil.rmtree(source.path)
    run = holdover.resume("new", trust=True, callbacks=interrupt)
    assert (run.params["place"]["w"][0], run.params["wide"]["w"][0], run.trainer.step) == (4, 2, 4)
    record = json.loads(Path("new/run.json").read_text())["init_from"]
    assert record.items() >= {"run": str(source.path), "taken": ["place"], "anew": ["wide"]}.items()


def test_a_source_from_which_nothing_fits_is_refused(root, outside, cli):
    stored = root / "tests/promises/stored/format1/classify"
    for source, said in (stored, "no layer of"), ("nowhere", "init_from: "):
        refused = cli("train", "-cd", outside, "experiment=walk", f"init_from={source}")
        assert said in refused.refusal()
    assert not Path("runs").exists()


def test_a_layer_is_taken_whole_or_not_at_all():
    def variables(inputs):
        layers = {"a": {"kernel": np.ones((inputs, 4)), "bias": np.ones(4)}, "b": {"s": np.ones(4)}}
        return {
            "params": layers,
            "batch_stats": {"a": {"mean": np.ones(4)}, "b": {"m": np.ones(4)}},
        }

    assert sorted(match(variables(2), variables(3)).taken) == ["batch_stats.b.m", "params.b.s"]


def test_an_agents_targets_start_as_copies_and_its_moments_at_zero(tiny):
    source = holdover.train(*tiny)
    new = first(holdover.train(*tiny, f"init_from={source.path}", "seed=1", "checkpoint.keep=all"))
    assert_same_trees(new.variables, source.variables)
    learning = new.trainer.learning
    output = learning.targets.critic.q1.output
    assert_array_equal(output.kernel, source.params["critic"]["q1"]["output"]["kernel"])
    assert (learning.step, new.trainer.env_steps) == (0, 0)
    stored = new._checkpoint.read("trainer")["learning"]["optimizer"]
    assert not any(map(np.any, jax.tree.leaves(stored)))


def test_an_agent_in_another_environment_takes_the_layers_that_fit(tiny, my_envs):
    source = holdover.train(*tiny, "epochs=1")
    settings = (f"init_from={source.path}", "env.id=Counting-v0", "epochs=1", "checkpoint.keep=all")
    new = first(holdover.train(*tiny, *settings))
    taken = source.params["critic"]["q2"]["output"]
    assert_same_trees(new.params["critic"]["q2"]["output"], taken)
    assert_array_equal(new.trainer.learning.targets.critic.q2.output.kernel, taken["kernel"])
    assert not new.params["critic"]["q2"]["hidden0"]["bias"].any()
    assert new.buffers.normalizer.count == 0


class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, name="bn")(nn.Dense(8, name="body")(x.reshape(len(x), -1)))
        return nn.Dense(2, name="head")(x)


def test_other_classes_get_a_new_head_and_the_average_starts_from_the_source():
    images = np.random.default_rng(0).integers(0, 256, (40, 4, 4, 1), np.uint8)
    settings = ("experiment=digits", "epochs=1", "batch_size=8", "ema=0.5", "checkpoint.keep=all")
    train = partial(holdover.train, *settings, model=Net())
    source = train(data=(images, ["cat", "dog"] * 20))
    new = first(train(f"init_from={source.path}", data=(255 - images, ["bolt", "nut"] * 20)))
    for name in "body", "bn":
        assert_same_trees(new.params[name], source.params[name])
    assert_array_equal(new.buffers.bn.mean, source.buffers.bn.mean)
    assert not new.params["head"]["bias"].any()
    assert source.params["head"]["bias"].any()


def test_a_diffusion_model_keeps_its_own_noise_schedule(my_parts):
    settings = ("experiment=diffusion_digits", "epochs=1", "sample.steps=1", "batch_size=512")
    source = holdover.train(*settings, model=my_parts.Denoiser())
    new = holdover.train(
        *settings, "noise=linear", f"init_from={source.path}", model=my_parts.Denoiser()
    )
    assert_array_equal(
        new.buffers.noise.betas, np.float32(NoiseSchedule("linear").tables()["betas"])
    )
