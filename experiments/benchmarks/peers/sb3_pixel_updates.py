"""Stable-Baselines3's DQN with `CnnPolicy`: each line asks for updates, and gets their time."""

import json
import sys
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import NatureCNN


class Noise(gym.Env):
    action_space = gym.spaces.Discrete(3)

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return self.observation_space.sample(), {}

    def step(self, action: int) -> tuple:
        return self.observation_space.sample(), 0.0, False, False, {}


class SameCNN(NatureCNN):
    """With Holdover's padding, so that no pixel goes unseen, and its LayerNorm."""

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, features_dim=256)
        layers, x = [], torch.zeros(1, *space.shape)
        for conv in self.cnn[:-1:2]:
            if extra := (conv.kernel_size[0] - x.shape[-1]) % conv.stride[0]:
                layers.append(torch.nn.ZeroPad2d((0, extra, 0, extra)))
                x = layers[-1](x)
            layers, x = [*layers, conv, torch.nn.ReLU()], conv(x)
        self.cnn = torch.nn.Sequential(*layers, torch.nn.Flatten())
        dense = torch.nn.Linear(x.numel(), 256)
        self.linear = torch.nn.Sequential(dense, torch.nn.LayerNorm(256), torch.nn.ReLU())


def main() -> None:
    models = {}
    for line in sys.stdin:
        updates, *shape = map(int, line.split())
        if (shape := tuple(shape)) not in models:
            network = {"features_extractor_class": SameCNN, "net_arch": [256, 256]}
            model = DQN("CnnPolicy", Noise(shape), buffer_size=1000, policy_kwargs=network)
            model.learning_starts = 1000
            models[shape] = model.learn(1000)
            model.set_logger(Logger(None, []))
        start = time.perf_counter()
        models[shape].train(updates, batch_size=32)
        seconds = (time.perf_counter() - start) / updates
        parameters = sum(each.numel() for each in models[shape].q_net.parameters())
        print(json.dumps({"seconds": seconds, "parameters": parameters}), flush=True)


if __name__ == "__main__":
    main()
