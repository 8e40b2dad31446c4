"""Layers for any Flax Linen model. Importing them loads neither Hydra, Orbax nor MuJoCo."""

from holdover.layers.batch_norm import BatchNorm
from holdover.layers.conv import Conv
from holdover.layers.normalizer import Normalizer
from holdover.layers.pool import max_pool

__all__ = ["BatchNorm", "Conv", "Normalizer", "max_pool"]
