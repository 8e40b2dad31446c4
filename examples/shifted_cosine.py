"""A noise schedule: the cosine one with its SNR shifted (Hoogeboom et al. 2023).

holdover train --config-dir examples -m experiment=diffusion_points noise=flow,shifted_cosine
"""

import numpy as np


def shifted_cosine(t: np.ndarray, shift: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """A shift below 1 gives more noise at every time, which larger images need."""
    alpha, sigma = shift * np.cos(np.pi / 2 * t), np.sin(np.pi / 2 * t)
    norm = np.hypot(alpha, sigma)
    return alpha / norm, sigma / norm
