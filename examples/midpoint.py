"""A sampler: the midpoint method, of second order. From this folder:

holdover sample RUN --out grid.png --sampler midpoint.midpoint
"""

from jax import Array

from holdover import diffusion


@diffusion.sampler(steps=10)
def midpoint(path: diffusion.Path, x: Array) -> Array:
    for now, then in path:
        half = path.between(now, then)
        clean, noise = path.estimate(half.mix(*path.estimate(x, now)), half)
        x += (then.alpha - now.alpha) * clean + (then.sigma - now.sigma) * noise
    return x
