"""Tasks that need a memory: CartPole and Pendulum, of which the agent sees only the positions.

holdover train --config-dir examples -m experiment=hidden_cartpole agent.memory=null,gru
"""

import gymnasium as gym


def keep(env: gym.Env, entries: list[int]) -> gym.Env:
    """Leaves only these entries in each observation."""
    space = env.observation_space
    narrowed = gym.spaces.Box(space.low[entries], space.high[entries])
    return gym.wrappers.TransformObservation(env, lambda seen: seen[entries], narrowed)
