"""Off-policy agents, and what a loss of your own is given. The submodules are internal."""

from holdover.rl.agents import Agent, ddpg, sac, sac_auto, td3
from holdover.rl.losses import Batch, Networks

__all__ = ["Agent", "Batch", "Networks", "ddpg", "sac", "sac_auto", "td3"]
