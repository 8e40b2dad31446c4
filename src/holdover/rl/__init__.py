"""Agents, and the parts that an agent of your own is built from.

docs/agents.md shows how to use them. The submodules are internal.
"""

from holdover.optimizers import Optimizer
from holdover.rl.algorithm import Algorithm, Batch, OnPolicy
from holdover.rl.buffer import Buffer, HeldSteps
from holdover.rl.collector import Collector
from holdover.rl.envs.spaces import Spaces
from holdover.rl.hindsight.relabelling import ReplaySteps
from holdover.rl.learner import Learner, Learning
from holdover.rl.losses import Loss, Networks
from holdover.rl.networks import CNN, MLP
from holdover.rl.perception import Perception
from holdover.rl.settings import check_settings

# isort: split
# The agents come last, because they import the names above from here, as a user's file does.
from holdover.rl.agents.ddpg import DDPG
from holdover.rl.agents.dqn import DQN
from holdover.rl.agents.ppo import PPO
from holdover.rl.agents.sac import SAC
from holdover.rl.agents.sac_auto import SACAuto
from holdover.rl.agents.td3 import TD3

# isort: split
from holdover.rl.agents.crossq import CrossQ
from holdover.rl.agents.tqc import TQC
from holdover.rl.agents.xqc import XQC

# isort: split
from holdover.rl.agent import crossq, ddpg, dqn, ppo, sac, sac_auto, td3, tqc, xqc

__all__ = [
    "CNN",
    "DDPG",
    "DQN",
    "MLP",
    "PPO",
    "SAC",
    "TD3",
    "TQC",
    "XQC",
    "Algorithm",
    "Batch",
    "Buffer",
    "Collector",
    "CrossQ",
    "HeldSteps",
    "Learner",
    "Learning",
    "Loss",
    "Networks",
    "OnPolicy",
    "Optimizer",
    "Perception",
    "ReplaySteps",
    "SACAuto",
    "Spaces",
    "check_settings",
    "crossq",
    "ddpg",
    "dqn",
    "ppo",
    "sac",
    "sac_auto",
    "td3",
    "tqc",
    "xqc",
]
