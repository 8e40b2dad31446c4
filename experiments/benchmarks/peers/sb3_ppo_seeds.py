"""Stable-Baselines3's PPO: each line is a run's config, and gets a seed's time."""

import json
import math
import sys
import time
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


def train(config: dict[str, Any], steps: int) -> PPO:
    agent, envs, rate = config["agent"], config["rl"]["envs"], config["schedule"]["base_lr"]
    env = VecNormalize(
        make_vec_env(config["env"]["id"].removeprefix("phys2d/"), envs, config["seed"]),
        norm_obs=agent["normalize"],
        norm_reward=agent["scale_rewards"],
        gamma=agent["gamma"],
    )
    model = PPO(
        "MlpPolicy",
        env,
        learning_rate=lambda remaining: rate * remaining,
        n_steps=agent["rollout_steps"],
        batch_size=envs * agent["rollout_steps"] // agent["minibatches"],
        n_epochs=agent["passes"],
        gamma=agent["gamma"],
        gae_lambda=agent["gae_lambda"],
        clip_range=agent["clip"],
        ent_coef=agent["entropy_weight"],
        vf_coef=agent["value_weight"],
        max_grad_norm=config["optimizer"]["clip_norm"],
        policy_kwargs={"net_arch": agent["hidden"], "log_std_init": math.log(agent["initial_std"])},
        seed=config["seed"],
        device="cpu",
    )
    return model.learn(steps)


def main() -> None:
    torch.set_num_threads(1)  # Networks this small gain nothing from more.
    for line in sys.stdin:
        config, steps = json.loads(line)
        start = time.perf_counter()
        model = train(config, steps)
        seconds = time.perf_counter() - start
        print(json.dumps({"seconds": seconds, "steps": model.num_timesteps}), flush=True)


if __name__ == "__main__":
    main()
