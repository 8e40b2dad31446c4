"""Noise schedules and samplers for any model. Importing them loads neither Hydra nor Orbax."""

from holdover.diffusion.noise import NoiseSchedule
from holdover.diffusion.samplers import Edit, ddim, ddpm, dpm_solver

__all__ = ["Edit", "NoiseSchedule", "ddim", "ddpm", "dpm_solver"]
