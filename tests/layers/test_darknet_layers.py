"""Darknet's layers, against their formulas in NumPy and against finite differences."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate
from scipy.special import expit

from holdover import UserError
from holdover.layers import CRNN, GRU, BatchNorm, Detection, activate, strided_copy

# The programs are tiny, so optimising their machine code would take longer than running them.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})

KEY = jax.random.key(0)
X = np.array([-5.5, -2.25, -0.5, 0.25, 1.5, 2.75, 5.5], np.float32)
FORMULAS = {
    "linear": X,
    "logistic": 1 / (1 + np.exp(-X)),
    "loggy": 2 / (1 + np.exp(-X)) - 1,
    "tanh": np.tanh(X),
    "relu": X * (X > 0),
    "leaky": np.where(X > 0, X, 0.1 * X),
    "relie": np.where(X > 0, X, 0.01 * X),
    "ramp": X * (X > 0) + 0.1 * X,
    "elu": np.where(X > 0, X, np.exp(X) - 1),
    "selu": 1.0507 * np.where(X > 0, X, 1.6732 * (np.exp(X) - 1)),
    "hardtan": np.clip(X, -1, 1),
    "lhtan": [-0.0055, -0.00225, -0.0005, 0.25, 1.0005, 1.00175, 1.0045],
    "plse": [-0.015, 0.21875, 0.4375, 0.53125, 0.6875, 0.84375, 1.015],
    "stair": [-3, -1.25, -0.5, 0, 0.5, 1, 2.5],
    "mish": X * np.tanh(np.log1p(np.exp(X))),
    "swish": X * expit(X),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_an_activation_and_its_gradient(name):
    each = jit(jax.vmap(jax.value_and_grad(lambda x: activate(x, name))))
    (found, slope), (above, _), (below, _) = jax.device_get([each(X + h) for h in (0, 0.01, -0.01)])
    assert_allclose(found, FORMULAS[name], rtol=1e-5, atol=1e-6)
    assert_allclose(slope, (above - below) / 2e-2, rtol=2e-3, atol=2e-3)


def test_pjreddies_batch_norm_adds_its_epsilon_to_the_root():
    params, stats = {"scale": [2.0], "bias": [1.0]}, {"mean": [0.5], "var": [1e-10]}
    variables = {"params": params, "batch_stats": stats}
    variables = jax.tree.map(np.float32, variables, is_leaf=lambda x: isinstance(x, list))
    found = BatchNorm(epsilon=0, std_epsilon=1e-6).apply(variables, jnp.array([[1.5]]), False)
    assert found.item() == pytest.approx(2 / 1.1e-5 + 1)


def test_pjreddies_batch_norm_has_a_finite_gradient_on_a_zero_state():
    layer, inputs = GRU(3, norm=lambda: BatchNorm(epsilon=0, std_epsilon=1e-6)), sequence(3)
    variables = randomised(layer, inputs)

    def total(params):
        found = layer.apply(variables | {"params": params}, inputs, train=True, mutable=True)
        return found[0][1].sum()

    gradients = jit(jax.grad(total))(variables["params"])
    assert all(np.isfinite(g).all() for g in jax.tree.leaves(gradients))


def randomised(layer, inputs):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(layer.init, KEY, inputs)
    variables = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.4, x.shape)), shapes)
    return jax.tree.map_with_path(lambda p, x: 1 + x**2 if p[-1].key == "var" else x, variables)


def sequence(*shape):
    return np.random.default_rng(1).normal(size=(2, 5, *shape)).astype(np.float32)


@pytest.mark.parametrize("tanh", [False, True])
def test_the_gru_follows_its_formula(tanh):
    layer, inputs, h = GRU(4, tanh), sequence(3), np.zeros((2, 4))
    variables = randomised(layer, inputs)

    def linear(name, x):
        return x @ variables["params"][name]["kernel"] + variables["params"][name]["bias"]

    outputs, state = jit(layer.apply)(variables, inputs)
    for t, x in enumerate(inputs.swapaxes(0, 1)):
        z, r = (expit(linear(f"input_{g}", x) + linear(f"state_{g}", h)) for g in "zr")
        new = (np.tanh if tanh else expit)(linear("input_h", x) + linear("state_h", r * h))
        h = z * h + (1 - z) * new
        assert_allclose(outputs[:, t], h, atol=1e-5)
    assert_allclose(state, h, atol=1e-5)


@pytest.mark.parametrize("shortcut", [False, True])
def test_the_crnn_follows_its_formula(shortcut):
    layer, inputs, h = CRNN(3, 2, "tanh", shortcut), sequence(4, 5, 2), np.zeros((2, 4, 5, 3))
    variables = randomised(layer, inputs)

    def unit(name, x):
        weights, x = variables["params"][name], np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        planes = [correlate(x, k[None], "valid") for k in np.moveaxis(weights["kernel"], -1, 0)]
        return np.tanh(np.concatenate(planes, -1) + weights["bias"])

    outputs, _ = jit(layer.apply)(variables, inputs)
    for t, x in enumerate(inputs.swapaxes(0, 1)):
        h = unit("input", x) + unit("state", h) + shortcut * h
        assert_allclose(outputs[:, t], unit("output", h), atol=1e-5)


RECURRENT = {
    "gru": (GRU(4, norm=BatchNorm), sequence(3)),
    "crnn": (CRNN(3, 2, shortcut=True, norm=BatchNorm), sequence(3, 3, 2)),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_a_sequence_in_two_pieces_is_the_sequence_whole_and_has_its_gradient(name):
    layer, inputs = RECURRENT[name]
    inputs = inputs[:, :3]  # The CRNN is unrolled, so each step adds to the time to compile.
    variables, apply = randomised(layer, inputs), jit(layer.apply)
    first, state = apply(variables, inputs[:, :1])
    second, last = apply(variables, inputs[:, 1:], state)
    whole, wanted = apply(variables, inputs)
    assert_allclose(np.concatenate([first, second], 1), whole, atol=1e-6)
    assert_allclose(last, wanted, atol=1e-6)

    def outputs(params, inputs, state):
        return layer.apply(variables | {"params": params}, inputs, state)[0]

    point, rng = (variables["params"], inputs[:, 1:], np.asarray(state)), np.random.default_rng(2)
    direction = jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), point)
    weights = np.float32(rng.normal(size=second.shape))
    total = jit(jax.value_and_grad(lambda point: (weights * outputs(*point)).sum()))
    above, below = (
        total(jax.tree.map(lambda x, d, h=h: x + h * d, point, direction))[0].item()
        for h in (1e-3, -1e-3)
    )
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, total(point)[1], direction)))
    assert slope == pytest.approx((above - below) / 2e-3, rel=1e-2, abs=1e-2)


@pytest.mark.parametrize(("name", "unit"), [("gru", "input_z"), ("crnn", "input")])
def test_in_training_a_recurrent_batch_norm_moves_at_every_step(name, unit):
    layer, inputs = RECURRENT[name]
    variables = randomised(layer, inputs)
    train = jit(partial(layer.apply, train=True, mutable="batch_stats"))
    _, changed = train(variables, 0 * inputs)
    before, after = (v["batch_stats"][unit]["mean"] for v in (variables, changed))
    assert_allclose(after, 0.9**5 * before, rtol=1e-5)


def detection_input():
    """Two cells a side, two boxes a cell and two classes. The object lies in cell 1: top right."""
    scores, confidence, boxes = np.zeros((4, 2)), np.full((4, 2), 0.1), np.full((4, 2, 4), 0.1)
    scores[1], confidence[1] = [0.3, 0.6], [0.2, 0.7]
    boxes[1] = [[0.1, 0.9, 0.1, 0.1], [0.5, 0.5, 0.4, 0.3]]
    return np.float32(np.concatenate([scores.ravel(), confidence.ravel(), boxes.ravel()]))[None]


def test_detection_decodes_boxes_from_their_cells():
    boxes, confidence, scores = jax.device_get(jit(Detection(2, side=2).decode)(detection_input()))
    assert_allclose(boxes[0, 3], [0.75, 0.25, 0.16, 0.09], rtol=1e-6)
    assert_allclose([confidence[0, 3], *scores[0, 3]], [0.7, 0.3, 0.6], rtol=1e-6)


@pytest.mark.parametrize(("rescore", "wanted"), [(False, 1), (True, 0.09 / 0.16)])
def test_the_detection_loss_by_hand(rescore, wanted):
    """The second object is in the first one's cell, and the third is padding: neither counts."""
    truth = jnp.array([[[0.75, 0.25, 0.16, 0.16], [0.6, 0.1, 0.5, 0.5], [-1, -1, -1, -1]]])
    layer, x = Detection(2, side=2, rescore=rescore), detection_input()
    absent = 0.5 * (6 * 0.1**2 + 0.2**2)
    loss = (absent + (0.7 - wanted) ** 2 + 5 * 0.1**2 + 0.3**2 + 0.4**2) / 2

    def total(x):
        return layer.loss(jnp.asarray(x), truth, jnp.array([[1, 0, -1]])).sum()

    both = jit(jax.value_and_grad(total))
    found, gradient = jax.device_get(both(x))
    assert found == pytest.approx(loss, rel=1e-5)
    # The IoU is held constant, so the box's gradient is that of its own error alone.
    assert_allclose(gradient[0, 28:32], [0, 0, 0, 5 * -0.1], atol=1e-6)
    if not rescore:
        nudges = np.eye(x.size, dtype="f") * 1e-2
        slopes = [(both(x + h)[0].item() - both(x - h)[0].item()) / 2e-2 for h in nudges]
        assert_allclose(gradient[0], slopes, rtol=2e-3, atol=2e-3)


def test_where_no_box_overlaps_the_nearest_is_responsible():
    truth, x = jnp.array([[[0.52, 0.4, 0.01, 0.01]]]), detection_input()
    slope = jax.grad(lambda x: Detection(2, side=2).loss(x, truth, jnp.array([[0]])).sum())
    gradient = np.asarray(jit(slope)(x))
    assert_allclose(gradient[0, 24:32], [5 * 0.06, 5 * 0.1, 0, 0, 0, 0, 0, 0], atol=1e-5)


@pytest.mark.parametrize(("incx", "incy"), [(1, 1), (2, 3), (-1, 2), (0, 1), (2, 0)])
def test_strided_copy_is_the_loop(incx, incy):
    x, y = np.arange(10.0), -np.arange(12.0)
    wanted = y.copy()
    for i in range(3):
        wanted[1 + i * incy] = x[4 + i * incx]

    def copy(x, y, offx=4):
        return strided_copy(3, x, y, offx=offx, incx=incx, offy=1, incy=incy)

    assert_array_equal(copy(x, y.reshape(3, 4)), wanted.reshape(3, 4))
    assert_array_equal(jit(copy)(x, y, 4), wanted)
    assert_array_equal(jax.vmap(copy, (None, None, 0))(x, y, jnp.array([3, 4]))[1], wanted)
    check_grads(copy, (np.float32(x), np.float32(y)), 1, eps=0.5)


@pytest.mark.parametrize("where", [{"offx": 8}, {"incx": -1}, {"offy": -1}, {"incy": 6}])
def test_strided_copy_refuses_a_range_out_of_bounds(where):
    with pytest.raises(UserError, match="the range runs"):
        strided_copy(3, jnp.zeros(10), jnp.zeros(12), **where)
    with pytest.raises(Exception, match="the range runs"):
        jit(lambda w: strided_copy(3, jnp.zeros(10), jnp.zeros(12), **w))(where).tolist()
