"""rejax's PPO on CartPole: each line is a run's config, and gets the time of its compiled training.

gymnax holds JAX below the other peers' version, so this needs an environment of its own:

    pip install rejax==0.1.3 gymnax==0.0.9
"""

import json
import sys
import time
from functools import cache
from typing import Any

import jax
import rejax


@cache
def compiled(line: str) -> Any:
    config, steps = json.loads(line)
    agent = config["agent"]
    algorithm = rejax.PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": agent["hidden"]},
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        num_envs=config["rl"]["envs"],
        num_steps=agent["rollout_steps"],
        num_epochs=agent["passes"],
        num_minibatches=agent["minibatches"],
        learning_rate=config["schedule"]["base_lr"],
        max_grad_norm=config["optimizer"]["clip_norm"],
        gamma=agent["gamma"],
        gae_lambda=agent["gae_lambda"],
        clip_eps=agent["clip"],
        vf_coef=agent["value_weight"],
        ent_coef=agent["entropy_weight"],
        normalize_observations=agent["normalize"],
        normalize_rewards=agent["scale_rewards"],
    ).replace(eval_callback=lambda *_: ())

    def train(key: jax.Array) -> Any:
        state, _ = algorithm.train(key)
        return state.actor_ts.params, state.critic_ts.params

    return jax.jit(train).lower(jax.random.PRNGKey(0)).compile()


def main() -> None:
    for seed, line in enumerate(sys.stdin):
        train, key = compiled(line), jax.random.PRNGKey(seed)
        start = time.perf_counter()
        jax.block_until_ready(train(key))
        print(
            json.dumps({"seconds": time.perf_counter() - start, "jax": jax.__version__}), flush=True
        )


if __name__ == "__main__":
    main()
