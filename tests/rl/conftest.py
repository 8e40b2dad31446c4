import pytest

from holdover.config.compose import compose
from holdover.config.schema import validate
from holdover.core.clock import Clock
from holdover.tasks import Context
from holdover.tasks.reinforce import SPEC


@pytest.fixture
def task_of(tiny, my_envs):
    """Builds the Task of the tiny run, with more overrides."""

    def build(*overrides):
        config = validate(SPEC.config, compose([*tiny, "env.max_episode_steps=null", *overrides]))
        return SPEC.build(config, Context()).task

    return build


@pytest.fixture
def collected():
    """A task's state after it has collected one cycle's steps."""

    def collect(task):
        return task.advance(task.init(0), Clock())[0]

    return collect
