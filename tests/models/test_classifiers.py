from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import stats

from holdover.errors import UserError
from holdover.models import ConvNet, LeNet, ResNet

# The programs are tiny, so optimising their machine code would take longer than running them.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})

KEY = jax.random.key(0)


def shapes(model, *image):
    return jax.eval_shape(model.init, KEY, jnp.zeros((1, *image)))


@pytest.fixture(scope="module")
def lenet():
    return jit(LeNet(10).init)(KEY, jnp.zeros((1, 28, 28, 1)))


@pytest.mark.parametrize(
    ("model", "image", "count"),
    [
        (LeNet(10), (28, 28, 1), 431_080),
        (ResNet(1000, depth=18), (224, 224, 3), 11_689_512),  # as torchvision's
        (ResNet(1000, depth=34), (224, 224, 3), 21_797_672),
        (ResNet(1000, depth=50), (224, 224, 3), 25_557_032),
    ],
)
def test_parameter_counts(model, image, count):
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes(model, *image)["params"])) == count


def test_lenet_is_two_linear_convolutions_and_two_dense_layers(lenet):
    params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64) + 0.01, lenet["params"])
    x = images = np.random.default_rng(0).random((2, 28, 28, 1))
    for layer in params["conv1"], params["conv2"]:
        windows = sliding_window_view(x, (5, 5), axis=(1, 2))
        x = np.einsum("nhwcij,ijco->nhwo", windows, layer["kernel"], optimize=True) + layer["bias"]
        x = sliding_window_view(x, (2, 2), axis=(1, 2))[:, ::2, ::2].max(axis=(4, 5))
    x = np.maximum(x.reshape(2, -1) @ params["dense"]["kernel"] + params["dense"]["bias"], 0)
    logits = x @ params["head"]["kernel"] + params["head"]["bias"]

    apply = jit(LeNet(10).apply, static_argnames="method")
    for method, expected in ("features", x), (None, logits):
        found = apply({"params": params}, images, method=method)
        assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize(
    ("layer", "fans"),
    [("conv1", 25 + 500), ("conv2", 500 + 1250), ("dense", 800 + 500), ("head", 500 + 10)],
)
def test_lenet_starts_from_gaussian_xavier(lenet, layer, fans):
    kernel, bias = (np.ravel(lenet["params"][layer][name]) for name in ("kernel", "bias"))
    assert stats.kstest(kernel / np.sqrt(2 / fans), "norm").pvalue > 1e-3
    assert not bias.any()


@pytest.mark.parametrize(
    ("model", "image", "features"),
    [
        (LeNet(3, jnp.bfloat16), (16, 21, 3), 500),
        (ConvNet(3, jnp.bfloat16), (8, 8, 1), 2 * 2 * 64),
        (ConvNet(3, jnp.bfloat16), (97, 18, 3), 7 * 4 * 64),
        (ResNet(3, jnp.bfloat16, width=16, stem="small"), (8, 8, 1), 128),
        (ResNet(3, jnp.bfloat16, depth=50, width=2), (9, 15, 3), 64),
    ],
)
def test_bfloat16_keeps_variables_features_and_logits_in_float32(model, image, features):
    def everything(x):
        variables = model.init(KEY, x)
        logits, new = model.apply(variables, x, True, mutable="batch_stats")
        return logits, model.apply(variables, x, method="features"), variables, new

    found = jax.eval_shape(everything, jnp.zeros((2, *image)))
    assert (found[0].shape, found[1].shape) == ((2, 3), (2, features))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(found)} == {"float32"}


def test_buffers_are_named_after_their_layers():
    assert list(shapes(ConvNet(2), 8, 8, 1)["batch_stats"]) == ["bn1", "bn2", "bn3", "bn4"]
    block = shapes(ResNet(2, width=1), 8, 8, 1)["batch_stats"]["layer2_0"]
    assert list(block) == ["bn1", "bn2", "downsample_bn"]


def test_gradient_steps_fit_a_batch():
    model, labels = ConvNet(4), np.arange(8) % 4
    x = np.random.default_rng(0).normal(size=(8, 8, 8, 1)).astype(np.float32)

    @jit
    def step(variables):
        def loss(params):
            logits, new = model.apply(
                variables | {"params": params}, x, True, mutable="batch_stats"
            )
            return -jax.nn.log_softmax(logits)[np.arange(8), labels].mean(), new

        gradients, new = jax.grad(loss, has_aux=True)(variables["params"])
        params = jax.tree.map(lambda p, g: p - 0.02 * g, variables["params"], gradients)
        return new | {"params": params}

    variables = jit(model.init)(KEY, x)
    for _ in range(30):
        variables = step(variables)
    assert jit(model.apply)(variables, x).argmax(-1).tolist() == labels.tolist()


@pytest.mark.parametrize(("model", "side"), [(LeNet(2), 16), (ConvNet(2), 4), (ResNet(2), 8)])
def test_too_small_an_image_names_the_key(model, side):
    with pytest.raises(UserError, match=rf"are 64x{side - 1}; set data\.size={side} or more"):
        shapes(model, 64, side - 1, 1)


def test_images_need_a_channel_axis():
    with pytest.raises(UserError, match=r"not \(1, 28, 28\)"):
        shapes(LeNet(2), 28, 28)


@pytest.mark.parametrize(("key", "value"), [("depth", 20), ("width", 0), ("stem", "smal")])
def test_a_wrong_option_names_its_key(key, value):
    with pytest.raises(UserError, match=rf"model\.{key}"):
        ResNet(2, **{key: value})
