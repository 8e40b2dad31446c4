"""A metric: the expected calibration error of a classifier (Guo et al. 2017).

holdover train --config-dir examples experiment=digits_calibrated
"""

import numpy as np
from scipy.special import softmax


def calibration_error(logits: np.ndarray, labels: np.ndarray, bins: int = 10) -> float:
    confidence, is_right = softmax(logits, axis=-1).max(-1), logits.argmax(-1) == labels
    bin_of = np.minimum((confidence * bins).astype(int), bins - 1)
    gaps = np.bincount(bin_of.ravel(), weights=(confidence - is_right).ravel())
    return float(np.abs(gaps).sum() / labels.size)
