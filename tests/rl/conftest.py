from functools import cache

import pytest

from holdover.config.compose import compose
from holdover.config.schema import validate
from holdover.rl.collector import Played
from holdover.tasks import Context
from holdover.tasks.reinforce import SPEC


@pytest.fixture(scope="session")
def task_of(tiny, my_envs):
    """Builds the Task of the tiny run, with more overrides."""

    @cache
    def build(*overrides):
        config = validate(SPEC.config, compose([*tiny, "env.max_episode_steps=null", *overrides]))
        return SPEC.build(config, Context()).task

    return build


@pytest.fixture
def collected():
    """A task's first state, or another, after it has collected one cycle's steps."""

    def collect(task, state=None):
        state = state or task.init(0)
        actor = task.cycle.compiled.snapshot(state.model)
        episodes = task.collector.collect(actor, Played(0, 0), task.steps_per_cycle)
        return task.cycle.store(state, episodes)

    return collect
