"""How close a set of generated images is to a set of real ones, from features of both."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float
from sklearn.metrics import pairwise_distances_argmin_min, pairwise_distances_chunked
from sklearn.neighbors import NearestNeighbors

Features = Float[np.ndarray, "images features"]

NEIGHBOURS = 3


def frechet_distance(one: Features, other: Features) -> float:
    """Between the Gaussians fitted to each, squared as in FID (Heusel et al. 2017)."""
    one, other = one.astype(float), other.astype(float)
    # With covariances A'A and B'B, the trace of the root of their product is the nuclear norm of
    # AB'. That needs no matrix root, and holds with fewer images than features.
    a, b = (np.linalg.qr((x - x.mean(0)) / np.sqrt(len(x) - 1), "r") for x in (one, other))
    spread = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return max(float(np.square(one.mean(0) - other.mean(0)).sum() + spread), 0.0)


def coverage(queries: Features, manifold: Features) -> float:
    """The share of `queries` nearer to some point of `manifold` than its third neighbour is.

    With real images as the manifold it is the precision of Kynkäänniemi et al. 2019, and with
    generated ones their recall.
    """
    radii = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(manifold).kneighbors()[0][:, -1]
    distances = pairwise_distances_chunked(queries, manifold, working_memory=128)
    return float(np.concatenate([(rows <= radii).any(1) for rows in distances]).mean())


def nearest_distance(images: np.ndarray, others: Iterable[np.ndarray]) -> float:
    """The mean over `images` of the RMS pixel difference to the nearest of `others`."""
    flat, nearest = images.reshape(len(images), -1), np.full(len(images), np.inf)
    for batch in others:
        _, found = pairwise_distances_argmin_min(flat, batch.reshape(len(batch), -1))
        nearest = np.minimum(nearest, found)
    return float(nearest.mean() / np.sqrt(flat.shape[1]))
