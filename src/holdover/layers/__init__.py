"""Layers for any Flax Linen model. Importing them loads neither Hydra, Orbax nor MuJoCo."""

from holdover.layers.conv import Conv
from holdover.layers.detection import Detection
from holdover.layers.mixed import dense
from holdover.layers.normalization import BatchNorm, BatchRenorm, Normalizer
from holdover.layers.pool import max_pool
from holdover.layers.recurrent import CRNN, GRU
from holdover.layers.strided import strided_copy
from holdover.layers.unit import activate
from holdover.layers.yolo import Yolo, YoloLoss

__all__ = [
    "CRNN",
    "GRU",
    "BatchNorm",
    "BatchRenorm",
    "Conv",
    "Detection",
    "Normalizer",
    "Yolo",
    "YoloLoss",
    "activate",
    "dense",
    "max_pool",
    "strided_copy",
]
