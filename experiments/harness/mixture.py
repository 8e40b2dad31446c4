"""The eight Gaussians of `data=points`, as they are meant to be."""

import numpy as np

WEIGHTS = np.arange(3, 11) / 52
_ANGLES = np.arange(8) * np.pi / 4
_CENTRES = np.column_stack([100 + 40 * np.cos(_ANGLES), 4 * np.sin(_ANGLES)])


def shares_by_mode(samples: np.ndarray) -> np.ndarray:
    """The share of the samples within three deviations of each centre, where 98.9% belong."""
    return (np.linalg.norm((samples[:, None] - _CENTRES) / [2, 0.2], axis=-1) < 3).mean(0)
