"""Small functions as ONNX files, compared with JAX at a batch size that the export never saw."""

import json
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax
from numpy.testing import assert_allclose

from holdover import layers
from holdover.errors import RunError, UserError
from holdover.export import operators
from holdover.export.files import export_onnx
from holdover.layers.unit import ACTIVATIONS
from holdover.tasks import Inference

IMAGES = np.random.default_rng(0).normal(size=(7, 6, 5, 4)).astype(np.float32)
PATH = Path("model.onnx")


def export(function, variables=None, **options):
    def named(variables, x):
        outputs = function(variables, x) if variables else function(x)
        return {f"y{i}": y for i, y in enumerate(jax.tree.leaves(outputs))}

    export_onnx(Inference(named, IMAGES[:2], **options), variables or {}, PATH)
    return onnxruntime.InferenceSession(PATH), partial(jax.jit(named), variables or {})


def assert_agrees(function, variables=None, images=IMAGES):
    session, expected = export(function, variables)
    for name, wanted in expected(images).items():
        (found,) = session.run([name], {"input": images})
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), name
        tolerance = 1e-5 * (wanted.dtype.kind == "f")
        assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, err_msg=name)


def place(x):
    """A number from 0 to 3 for each image, which depends on the input."""
    return x[:, 0, 0].argmax(-1)


FUNCTIONS = {
    "activations": lambda x: [
        *(activation(x) for activation in ACTIVATIONS.values()),
        *(f(x) for f in (nn.gelu, nn.softplus, nn.log_softmax, nn.relu6, nn.hard_swish, nn.glu)),
        nn.gelu(x, approximate=False),
    ],
    "arithmetic": lambda x: [
        *(f(x) for f in (jnp.sin, jnp.cos, jnp.arctan, jnp.sinh, jnp.cosh, jnp.exp2, jnp.ceil)),
        *(f(jnp.tanh(x) / 2) for f in (jnp.tan, jnp.arcsin, jnp.arccos)),
        *(f(jnp.floor(x * 4) / 2) for f in (jnp.round, lax.round, jnp.sign)),
        *(x**3, abs(x) ** 0.3, x % 0.7, lax.clamp(-0.5, x, 0.2), 1 - x),
        *(place(x) // 2, (place(x) - 2) % 3, place(x) & 1, place(x) ** 2),
    ],
    "logic": lambda x: [
        (x > 1).any(-1) ^ (x < 2).all(-1),
        jnp.where(x >= 0, x != 1, x <= -1),
        jnp.isfinite(1 / jnp.floor(x)),
    ],
    "reductions": lambda x: [
        *(x.mean((1, 2)), x.std(-1), x.min(1), x.prod(-1), x.argmin(2), x.cumsum(1)),
        *(lax.cumsum(x, 2, reverse=True), jax.nn.logsumexp(x, 1)),
    ],
    "products": lambda x: [
        jnp.einsum("bhwc,bhvc->vbwh", x, x).swapaxes(0, 1),
        jnp.einsum("bhwc,hc->bw", x, IMAGES[0, :, 0]),
        jnp.einsum("k,bc->bkc", IMAGES[0, 0, 0], x[:, 0, 0]),
    ],
    "shapes": lambda x: [
        *(x.reshape(len(x), -1), x.repeat(2, 1), jnp.tile(x, (1, 2, 1, 3)), jnp.roll(x, 2, 1)),
        *(jnp.split(x, [1, 3], -1), jnp.stack(jnp.unstack(x, axis=1)[::2], -1), x[:, ::-1, 1::2]),
        jnp.concatenate([x, x[:, :, ::-1]])[len(x) :] + jnp.zeros_like(x),
        *(jnp.pad(x, ((0, 0), (2, 1), (0, 3), (0, 0)), mode) for mode in ("reflect", "edge")),
        lax.pad(x, 2.0, [(0, 0, 0), (1, -1, 2), (-1, 0, 0), (0, 1, 1)]),
        *(jax.image.resize(x, (len(x), 9, 10, 4), way) for way in ("nearest", "bilinear")),
    ],
    "reading by index": lambda x: [
        *(x[:, 1:4, np.array([4, 0])], x[:, np.array([1, 2]), :, np.array([3, 0])].swapaxes(0, 1)),
        *(x[jnp.arange(len(x)), place(x)], jnp.asarray(IMAGES)[place(x) * 3]),
        jnp.take_along_axis(x, x.argmax(2, keepdims=True), 2),
        jax.vmap(lambda image, i: lax.dynamic_slice_in_dim(image, i, 3, 1))(x, place(x)),
        *(lax.dynamic_slice_in_dim(x, 5, 2, 1), nn.one_hot(place(x), 4)),
    ],
    "writing by index": lambda x: [
        x.at[:, :4:2, ::2, :3].set(x[:, 4:, :3, 1:]),
        *(x.at[..., 0].set(1.0), x.at[:, 2:4].set(0.0)),
        lax.dynamic_update_slice_in_dim(x, x[:, :2], 3, 1),
    ],
    "pooling": lambda x: [
        layers.max_pool(x, (3, 3), (2, 2), "SAME"),
        nn.avg_pool(x, (2, 3), (1, 2), "SAME", count_include_pad=False),
        nn.max_pool(x[:, 0], (2,), (2,)),
        nn.avg_pool(x, (2, 1)),
        *(pool(x, (2, 2), (2, 2), ((2, 2), (0, 3))) for pool in (nn.max_pool, nn.avg_pool)),
        lax.reduce_window(
            x, np.inf, lax.min, (1, 2, 2, 1), (1, 1, 2, 1), "SAME", None, (1, 2, 1, 1)
        ),
    ],
    "control flow": lambda x: [
        lax.scan(lambda h, row: (h / 2 + row, h), x[:, 0], x.swapaxes(0, 1), reverse=True)[0],
        lax.scan(lambda _, row: (_, -row), 0, x.swapaxes(0, 1), reverse=True)[1].swapaxes(0, 1),
        lax.fori_loop(0, 3, lambda i, y: y * i + x, x),
        jax.vmap(lambda i, image: lax.switch(i, [jnp.sin, jnp.cos, abs], image))(place(x), x),
        lax.cond(x.max() < 100, jax.checkpoint(jnp.sin), jnp.cos, x),
    ],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_agrees_with_jax(name):
    assert_agrees(FUNCTIONS[name])


def whole(x, dtype=np.int32):
    """Whole numbers that are 1 or 2 on the inputs of the export's check."""
    return jnp.where(abs(x) < 5, 1 + (x > 0), x)[:, 0, 0].astype(dtype)


def filled(x):
    return jnp.take(IMAGES[0, 0], whole(x), 0)


TYPES = (np.uint8, np.int8, np.int16, np.int32, np.uint32, bool)
AT_THE_EDGES = {
    "casts": lambda x: [x.astype(dtype) for dtype in TYPES],
    "indices": lambda x: [
        *(filled(x), jnp.take(np.arange(4, dtype="u1"), whole(x), mode="fill", fill_value=9)),
        *(jnp.asarray(IMAGES[0, 0]).at[whole(x), whole(-x)].get(mode=m) for m in ("fill", "clip")),
        jnp.take_along_axis(x[:, 1], whole(x)[:, None], 1),
    ],
    "what a filled NaN becomes": lambda x: [
        *(filled(x).max(1), filled(x).argmin(1), nn.relu(filled(x))),
        nn.max_pool(filled(x), (2,), (2,)),
    ],
    "integers": lambda x: [
        result
        for a, b in ((whole(x, dtype), whole(x[..., ::-1], dtype)) for dtype in TYPES)
        for result in (a + b, a * b, a // b, a % b, a**3, a < b, a.sum(1), a.prod(1), a.max(1))
    ],
    "positions": lambda x: [whole(x, dtype).argmax(1) for dtype in TYPES] + [(x > 0).argmin(2)],
}


@pytest.mark.parametrize("name", AT_THE_EDGES)
def test_a_function_agrees_with_jax_on_inputs_unlike_those_of_the_check(name):
    edges = np.float32([0, 1, 5, -5, 127, 255.5, 256, 300, -300, 2**31, -(2**31), 5e9, np.nan])
    images = np.random.default_rng(0).choice(edges, (200, *IMAGES.shape[1:]))
    assert_agrees(AT_THE_EDGES[name], images=images)


class Layers(nn.Module):
    @nn.compact
    def __call__(self, x):
        tokens = x.reshape(len(x), -1, 4)
        return [
            nn.Conv(6, (3, 2), (2, 1), feature_group_count=2)(x),
            nn.Conv(2, (3, 3), kernel_dilation=2, padding="CIRCULAR")(x),
            nn.Conv(2, (3,), padding="CAUSAL")(tokens),
            nn.ConvTranspose(3, (3, 2), (2, 2))(x),
            *(nn.GroupNorm(2)(x), nn.LayerNorm()(x), nn.RMSNorm()(x), nn.PReLU()(x)),
            nn.MultiHeadAttention(2)(tokens, mask=nn.make_causal_mask(tokens[..., 0])),
            nn.Embed(4, 3)(place(x)),
            nn.RNN(nn.LSTMCell(3))(tokens[:, :3]),
        ]


def test_the_layers_of_flax_agree():
    shapes = jax.eval_shape(Layers().init, jax.random.key(0), IMAGES)
    rng = np.random.default_rng(0)
    variables = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes)
    assert_agrees(Layers().apply, variables)


def test_the_fast_paths_of_the_cpu_stay_out():
    kernels = {"params": {"kernel": np.ones((3, 3, 4, 2), np.float32)}}
    conv = layers.Conv(2, (3, 3), 2, use_bias=False)
    export(lambda v, x: layers.max_pool(conv.apply(v, x), (2, 2)), kernels)
    used = {node.op_type for node in onnx.load(PATH).graph.node}
    assert used == {"Conv", "MaxPool", "Transpose", "Identity"}


def test_the_batch_is_free_even_beside_a_length_that_is_the_traced_batch_size():
    session, expected = export(
        lambda v, x: x[:, 0, 0, :1] * v["w"], {"w": np.ones((1, 10007), "f4")}
    )
    assert session.get_inputs()[0].shape == ["batch", 6, 5, 4]
    assert session.get_outputs()[0].shape == ["batch", 10007]
    assert_allclose(session.run(None, {"input": IMAGES})[0], expected(IMAGES)["y0"])


def test_metadata_is_json():
    session, _ = export(abs, metadata={"classes": ("é", 'a "b"'), "mean": np.float32([0.5])})
    entries = session.get_modelmeta().custom_metadata_map
    assert {key: json.loads(text) for key, text in entries.items()} == {
        "classes": ["é", 'a "b"'],
        "mean": [0.5],
    }


def test_half_precision_becomes_float32_with_a_warning(caplog):
    session, _ = export(lambda x: (x.astype(jnp.bfloat16) * 3).astype(jnp.float32))
    assert_allclose(session.run(None, {"input": IMAGES})[0], IMAGES * 3)
    assert "half precision" in caplog.text


def test_what_no_output_needs_is_not_refused():
    assert_agrees(lambda x: (x.sort(), -x)[1])


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: x.sort() + jnp.fft.fft(x).real, UserError, "JAX's fft, real, sort, which"),
        (lambda x: lax.while_loop(lambda y: y.max() < 9, jnp.exp, x), UserError, "JAX's while,"),
        (lambda x: x + jax.random.normal(jax.random.key(0), x.shape), UserError, "random_bits"),
        (lambda x: x.at[:, place(x)[0]].set(0), UserError, "depends? on the input"),
        (lambda x: x - x.mean(0, keepdims=True), RunError, "depend on the others in its batch"),
        (lambda x: x + np.zeros(x.shape, "f4"), RunError, "cannot run the operator Add at another"),
        (
            lambda x: lax.conv(x[:, :1].astype("i4"), np.ones((1, 1, 1, 1), "i4"), (1, 1), "SAME"),
            UserError,
            "the operator Conv for",
        ),
        (jnp.log, RunError, "y0 is NaN"),
        (lambda x: [], UserError, "must return arrays by names"),
        (lambda x: x.nothing, UserError, "AttributeError"),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_the_older_file(function, error, words):
    PATH.write_text("older")
    with pytest.raises(error, match=words):
        export(function)
    assert [(path, path.read_text()) for path in Path().iterdir()] == [(PATH, "older")]


def test_the_check_finds_a_wrong_translation(monkeypatch):
    monkeypatch.setitem(operators.RULES, "sin", operators.RULES["tanh"])
    with pytest.raises(RunError, match="y0 is off by"):
        export(jnp.sin)
    assert not PATH.exists()
