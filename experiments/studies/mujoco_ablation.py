"""What each part of `experiment=mujoco`'s agent is worth: a sweep that leaves out one at a time.

    .venv/bin/python experiments/studies/mujoco_ablation.py [--short] [run_dir=FOLDER]

A run's return is that of its last checkpoint on 20 episodes. It needs the extra `joblib`.
"""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from harness.recording import record
from harness.study import Study
from jax import Array

import holdover
from holdover.rl import MLP, XQC, Batch, Loss, Networks, SACAuto
from holdover.rl.agents.xqc import NormalizedMLP

ACTOR, CRITIC = (256, 256), (256, 256, 256)
RECIPE = {"hidden": ACTOR, "critic_hidden": CRITIC, "optimistic": True, "noise_hold": 2.5}
# With `auto`, the agents could differ in their precision too.
SETTINGS = "experiment=mujoco env.id=HalfCheetah-v4 precision=bf16 eval.every=20 eval.episodes=20"
SHORT = "epochs=1 rl.cycles_per_epoch=1 rl.random_steps=100 eval.episodes=1 seed=0"


@dataclass(frozen=True, kw_only=True)
class ScalarCritics(XQC):
    """Each critic gives one value, and learns it by the squared error."""

    critic_loss: Loss = SACAuto.critic_loss
    outputs_per_critic = 1
    value_of = SACAuto.value_of

    def td_terms(self, nets: Networks, batch: Batch, key: Array) -> tuple[Array, Array]:
        action, log_prob = nets.act(batch.next_observation, key)
        observations = jnp.concatenate([batch.observation, batch.next_observation])
        actions = jnp.concatenate([batch.action, action])
        q, _ = jnp.split(nets.q(observations, actions), 2, axis=-1)
        both = nets.target.critic_outputs(observations, actions, train=True)[:, 0]
        _, after = jnp.split(both, 2, axis=-1)
        return q, nets.backup(batch, after.min(0) - nets.alpha * log_prob)


def with_networks(kind: type) -> XQC:
    """XQC leaves alone the length of the weights in networks that it is given."""
    actor, critic = (partial(kind, hidden, activation="relu") for hidden in (ACTOR, CRITIC))
    return XQC(optimistic=True, noise_hold=2.5, actor=actor, critic=critic)


def main() -> None:
    study = Study.from_arguments(__doc__)
    agents = {
        "whole": XQC(**RECIPE),
        "free_weights": with_networks(NormalizedMLP),
        "no_normalisation": with_networks(MLP),
        "scalar_critics": ScalarCritics(**RECIPE),
        "fresh_noise": XQC(**RECIPE | {"noise_hold": 1.0}),
    }
    length = SHORT.split() if study.short else ["seed=range(200,204)"]
    settings = *SETTINGS.split(), *length, "hydra/launcher=joblib", *study.overrides
    sweep = holdover.sweep(*settings, agent=agents)
    print(sweep.compare())
    returns = [round(float(run.metrics["return"].iloc[-1])) for run in sweep.runs]
    record(
        study.named("mujoco_ablation"), {"return": dict(zip(sweep.labels, returns, strict=True))}
    )


if __name__ == "__main__":
    main()
