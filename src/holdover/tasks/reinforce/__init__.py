"""`task: reinforce`."""

import logging

from holdover.tasks import Metric, TaskSpec, recorder
from holdover.tasks.reinforce.agents import record_agent
from holdover.tasks.reinforce.building import build
from holdover.tasks.reinforce.config import ReinforceConfig
from holdover.tasks.reinforce.envs import record_env, record_wrappers
from holdover.tasks.reinforce.precision import faster_precision
from holdover.tasks.reinforce.run import AgentRun
from holdover.tasks.reinforce.scores import MAIN_METRICS

_log = logging.getLogger(__name__)


def _warn_of_new_env() -> None:
    _log.warning(
        "the environment answers one seed differently than when the run began: it has changed, "
        "or is not repeatable, so this resume will not be exact"
    )


SPEC = TaskSpec(
    config=ReinforceConfig,
    build=build,
    metrics=(
        Metric("success_rate", higher_is_better=True),
        Metric("return", higher_is_better=True),
        Metric("test_success_rate", higher_is_better=True),
        Metric("test_return", higher_is_better=True),
        Metric("train_success_rate", higher_is_better=True),
        Metric("train_return", higher_is_better=True),
        Metric("critic_loss", higher_is_better=False),
        Metric("actor_loss", higher_is_better=False),
    ),
    best_by=MAIN_METRICS,
    objects={
        "agent": record_agent,
        "env": record_env,
        "env.wrappers": record_wrappers,
        "replay.her": recorder(),
        "replay.sampler": recorder(),
        "replay.buffer": recorder(),
        "rl.collector": recorder(),
    },
    run=AgentRun,
    faster_precision=faster_precision,
    on_new_fingerprint=_warn_of_new_env,
    resume_keys=("stop_at", "env.log", "env.lean_step"),
    eval_keys=(
        "seed",
        "eval.episodes",
        "env.id",
        "env.kwargs",
        "env.kwargs.*",
        "env.max_episode_steps",
        "env.wrappers",
        "env.log",
        "env.success",
        "env.lean_step",
    ),
)
