import copy
from functools import partial

import jax
import numpy as np
import pytest

import holdover
from holdover.layers import Normalizer

# One unoptimised program compiles faster than each of its operations on its own.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def shown(*batches, normalizer=None):
    normalizer = normalizer or Normalizer()
    variables = jit(normalizer.init)(jax.random.key(0), batches[0][0])
    update = jit(partial(normalizer.apply, method="update", mutable="batch_stats"))
    for batch in batches:
        _, variables = update(variables, *batch)
    return variables


def test_batches_merge_into_the_statistics_of_all_rows_even_far_from_zero():
    x = (1e4 + np.random.default_rng(0).normal(size=(300, 2))).astype(np.float32)
    stats = holdover.buffers(shown((x[:1],), (x[1:100],), (x[100:],)))
    np.testing.assert_allclose(stats.mean, x.mean(0, dtype=float), rtol=1e-6)
    np.testing.assert_allclose(stats.var, x.var(0, dtype=float), rtol=1e-3)
    assert stats.count == 300


def test_rows_of_weight_zero_do_not_count():
    x = np.array([[1.0], [3.0], [1e6]])
    stats = holdover.buffers(shown((x, np.zeros(3)), (x, np.array([1, 1, 0]))))
    assert (stats.mean[0], stats.var[0], stats.count) == (2, 1, 2)


def test_the_deviation_has_a_floor_and_the_result_is_clipped():
    normalizer = Normalizer(min_std=0.01, clip=5)
    variables = shown((np.array([[1.0, 7, 7], [5, 7, 7]]),), normalizer=normalizer)
    with jax.numpy_rank_promotion("raise"):
        y = jit(normalizer.apply)(variables, np.array([[7.0, 7.02, 9]]))
    np.testing.assert_allclose(y, [[2, 2, 5]], rtol=1e-4)


def test_buffers_reads_any_variables_by_attribute_with_completion():
    view = holdover.buffers({"params": {}, "batch_stats": {"bn": {"mean": np.ones(3), "keys": 1}}})
    assert view.bn.mean.tolist() == copy.deepcopy(view)["bn"]["mean"].tolist() == [1, 1, 1]
    assert (dir(view), dir(view.bn), view.bn.keys) == (["bn"], ["keys", "mean"], 1)
    assert "bn.mean: float64[3]" in repr(view)
    with pytest.raises(AttributeError, match="did you mean mean"):
        _ = view.bn.maen
    assert list(holdover.buffers({"params": {}})) == []
