"""The agents for which `precision=auto` needs no timing."""

from contextlib import closing
from itertools import chain
from typing import Any

from holdover.config.parts import Part
from holdover.machine.devices import Precision
from holdover.rl.envs.environments import spaces_of
from holdover.rl.learner import NETWORKS
from holdover.tasks import Context
from holdover.tasks.reinforce.config import ReinforceConfig
from holdover.tasks.reinforce.envs import make_env

_WIDTH_FOR_BF16 = 64  # In narrower layers, the rounding costs as much as the products gain.


def faster_precision(config: ReinforceConfig, context: Context) -> Precision | None:
    """Widths settle it for dense layers, but say nothing of an encoder's convolutions."""
    precision = _by_widths(config)
    return None if precision is None or _sees_images(config, context) else precision


def _by_widths(config: ReinforceConfig) -> Precision | None:
    """A built-in agent rounds only its products' operands, which a user's own need not do."""
    agent = config.agent.plain()
    widths: list[Any] = [agent.get("hidden"), agent.get("critic_hidden") or []]
    if any(map(agent.get, NETWORKS)) or not all(isinstance(each, list) for each in widths):
        return None
    is_narrow = all(isinstance(n, int) and n < _WIDTH_FOR_BF16 for n in chain(*widths))
    if is_narrow and not agent.get("memory"):
        return "fp32"
    return None if is_narrow or isinstance(config.agent, Part) else "bf16"


def _sees_images(config: ReinforceConfig, context: Context) -> bool:
    with closing(make_env(config.env, context.objects, "test")) as env:
        return bool(spaces_of(env).images)
