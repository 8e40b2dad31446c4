"""Layers that keep their buffers in `batch_stats`, for use in any Flax model."""

from holdover.layers.normalizer import Normalizer

__all__ = ["Normalizer"]
