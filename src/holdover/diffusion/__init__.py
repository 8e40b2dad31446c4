"""Noise schedules and samplers for any model. Importing them loads neither Hydra nor Orbax."""

from holdover.diffusion.noise import NoiseSchedule, edm, flow
from holdover.diffusion.process import Level, Process
from holdover.diffusion.samplers import Edit, Path, ddim, ddpm, dpm_solver, euler, heun, sampler
from holdover.diffusion.training import Noised, log_normal, logit_normal, squared_error, uniform

__all__ = [
    "Edit",
    "Level",
    "NoiseSchedule",
    "Noised",
    "Path",
    "Process",
    "ddim",
    "ddpm",
    "dpm_solver",
    "edm",
    "euler",
    "flow",
    "heun",
    "log_normal",
    "logit_normal",
    "sampler",
    "squared_error",
    "uniform",
]
