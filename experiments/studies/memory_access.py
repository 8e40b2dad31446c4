"""The bandwidth that XLA reaches on seven access patterns, and on a copy as its stride grows.

    .venv/bin/python experiments/studies/memory_access.py [--short]

It counts the bytes that a pattern must read and write, indices included, not those that the
hardware moves. Outputs are written into donated arrays, so no time goes on allocating them.
"""

import json
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from harness.recording import picture, record
from harness.study import Study
from matplotlib.figure import Figure

from holdover.layers import strided_copy
from holdover.machine.bench.measure import best_time
from holdover.machine.devices import choose_device, describe

STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)


def stencil(x: jax.Array, _: jax.Array) -> jax.Array:
    """Five points, with zeros beyond the edge."""
    p = jnp.pad(x, 1)
    return p[1:-1, 1:-1] + p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]


# Of a square array and a permutation of its elements, with how many such arrays each must move.
PATTERNS: dict[str, tuple[Callable[..., jax.Array], int]] = {
    "map": (lambda x, _: 2 * x + 1, 2),
    "gather": (lambda x, order: x.ravel()[order], 3),
    "scatter": (
        lambda x, order: jnp.zeros(x.size).at[order].set(x.ravel(), unique_indices=True),
        3,
    ),
    "stencil": (stencil, 2),
    "transpose": (lambda x, _: x.T, 2),
    "reduce": (lambda x, _: x.sum(), 1),
    "scan": (lambda x, _: jnp.cumsum(x.ravel()), 2),
}


def seconds(function: Callable[..., jax.Array], *arrays: jax.Array) -> float:
    into = jax.jit(lambda _, *arrays: function(*arrays), donate_argnums=0, keep_unused=True)
    return best_time(lambda out: into(out, *arrays), jax.jit(function)(*arrays))


def draw(patterns: dict[str, float], strides: dict[int, float], title: str) -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.bar_label(left.barh(list(patterns), list(patterns.values())), padding=2)
    left.set(xlabel="GB/s", title=title, xlim=(0, 1.15 * max(patterns.values())))
    left.invert_yaxis()
    right.semilogy(list(map(str, strides)), list(strides.values()), "o-")
    right.set(xlabel="stride, in float32 values", ylabel="GB/s", title="strided copy")
    return figure


def main() -> None:
    study = Study.from_arguments(__doc__)
    device, side = describe(choose_device("auto")), 2048 if study.short else 6144
    rng = np.random.default_rng(0)
    x, order = jax.device_put(
        (rng.random((side, side), "f4"), rng.permutation(side**2).astype("i4"))
    )
    patterns = {
        name: float(f"{arrays * x.nbytes / seconds(function, x, order) / 1e9:.3g}")
        for name, (function, arrays) in PATTERNS.items()
    }
    strides = {}
    for stride in STRIDES:
        count = x.size // stride
        copy = partial(strided_copy, count, incx=stride)
        took = seconds(lambda x, copy=copy, count=count: copy(x, jnp.zeros(count)), x)
        strides[stride] = float(f"{8 * count / took / 1e9:.3g}")
    results = {"device": device, "megabytes": round(x.nbytes / 1e6)}
    results |= {"gb_per_second": patterns, "by_stride": strides}
    print(json.dumps(results, indent=2))
    record(study.named("memory_access"), results)
    draw(patterns, strides, device).savefig(picture(study.named("memory_access")), dpi=100)


if __name__ == "__main__":
    main()
