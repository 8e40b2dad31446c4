"""ConvNeXt and ViT: their arithmetic, their names in PyTorch's libraries, and fine-tuning."""

import json
import re
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.special import erf, softmax

import holdover
from holdover.errors import UserError
from holdover.models import ConvNeXt, ViT, load_pretrained
from holdover.models.classifier import Normalized
from holdover.models.pretrained import as_torch
from holdover.models.segmenters import ResNetUNet
from holdover.models.vit import bicubic

jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
DIGITS = ("experiment=digits", "data.channels=3", "batch_size=1500", "epochs=1", "schedule=fixed")


def random_tensors(layers, others):
    """Each layer gets a weight of the given shape, and a bias."""
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()} | others
    rng = np.random.default_rng(0)
    return {name: np.float32(rng.normal(0, 0.3, shape)) for name, shape in shapes.items()}


def convnext():
    """With the names and shapes of timm's smaller ConvNeXts."""
    layers = {"stem.0": (4, 3, 4, 4), "stem.1": (4,), "head.norm": (6,), "head.fc": (5, 6)}
    layers |= {"stages.1.downsample.0": (4,), "stages.1.downsample.1": (6, 4, 2, 2)}
    blocks = {"stages.0.blocks.0": 4, "stages.1.blocks.0": 6}
    for block, n in blocks.items():
        layers |= {f"{block}.conv_dw": (n, 1, 7, 7), f"{block}.norm": (n,)}
        layers |= {f"{block}.mlp.fc1": (4 * n, n, 1, 1), f"{block}.mlp.fc2": (n, 4 * n, 1, 1)}
    return random_tensors(layers, {f"{block}.gamma": (n,) for block, n in blocks.items()})


def vit():
    """With the names and shapes of timm's DINOv2, and a head."""
    layers = {"patch_embed.proj": (8, 3, 3, 3), "norm": (8,), "head": (5, 8)}
    others = {"cls_token": (1, 1, 8), "pos_embed": (1, 5, 8)}
    for block in "blocks.0", "blocks.1":
        own = {"norm1": (8,), "attn.qkv": (24, 8), "attn.proj": (8, 8), "norm2": (8,)}
        own |= {"mlp.fc1": (32, 8), "mlp.fc2": (8, 32)}
        layers |= {f"{block}.{name}": shape for name, shape in own.items()}
        others |= {f"{block}.ls1.gamma": (8,), f"{block}.ls2.gamma": (8,)}
    return random_tensors(layers, others)


class Reference:
    """The papers' forward passes in NumPy, on timm's tensors."""

    def __init__(self, tensors):
        self.t = tensors

    def linear(self, name, x):
        weight = self.t[f"{name}.weight"]
        return x @ weight.reshape(len(weight), -1).T + self.t[f"{name}.bias"]

    def norm(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * self.t[f"{name}.weight"] + self.t[f"{name}.bias"]

    def patches(self, name, x, size):
        windows = sliding_window_view(x, (size, size), (1, 2))[:, ::size, ::size]
        return self.linear(name, windows.reshape(*windows.shape[:3], -1))

    def mlp(self, block, x):
        x = self.linear(f"{block}.mlp.fc1", x)
        return self.linear(f"{block}.mlp.fc2", x * (1 + erf(x / np.sqrt(2))) / 2)

    def convnext(self, x):
        x = self.norm("stem.1", self.patches("stem.0", x, 4))
        for block in "stages.0.blocks.0", "stages.1.blocks.0":
            if block.startswith("stages.1"):
                x = self.patches("stages.1.downsample.1", self.norm("stages.1.downsample.0", x), 2)
            windows = sliding_window_view(
                np.pad(x, [(0, 0), (3, 3), (3, 3), (0, 0)]), (7, 7), (1, 2)
            )
            y = np.einsum("nhwcij,cij->nhwc", windows, self.t[f"{block}.conv_dw.weight"][:, 0])
            y = self.norm(f"{block}.norm", y + self.t[f"{block}.conv_dw.bias"])
            x = x + self.t[f"{block}.gamma"] * self.mlp(block, y)
        return self.linear("head.fc", self.norm("head.norm", x.mean((1, 2))))

    def vit(self, x):
        x = self.patches("patch_embed.proj", x, 3).reshape(len(x), -1, 8)
        x = np.concatenate([self.t["cls_token"].repeat(len(x), 0), x], 1) + self.t["pos_embed"]
        for block in "blocks.0", "blocks.1":
            q, k, v = np.split(
                self.linear(f"{block}.attn.qkv", self.norm(f"{block}.norm1", x)), 3, -1
            )
            heads = [np.s_[..., :4], np.s_[..., 4:]]
            y = np.concatenate([softmax(q[h] @ k[h].mT / 2, -1) @ v[h] for h in heads], -1)
            x = x + self.t[f"{block}.ls1.gamma"] * self.linear(f"{block}.attn.proj", y)
            x = x + self.t[f"{block}.ls2.gamma"] * self.mlp(block, self.norm(f"{block}.norm2", x))
        return self.linear("head", self.norm("norm", x)[:, 0])


def saved(tensors, **config):
    Path("net").mkdir(exist_ok=True)
    save_file({name: t for name, t in tensors.items() if t is not None}, "net/model.safetensors")
    Path("net/config.json").write_text(json.dumps(config))
    return "net"


def test_a_convnext_gives_the_papers_logits():
    found = load_pretrained(saved(convnext()))
    assert found.model == ConvNeXt(5, depths=(1, 1), widths=(4, 6))
    x = np.random.default_rng(1).normal(size=(2, 45, 38, 3))  # The patches leave an edge over.
    logits = jit(found.model.apply)(found.variables, x)
    assert_allclose(logits, Reference(convnext()).convnext(x), atol=1e-5)


def test_a_vit_gives_the_papers_logits():
    found = load_pretrained(saved(vit(), num_attention_heads=2))
    assert found.model == ViT(5, depth=2, width=8, heads=2, patch=3, grid=2, layer_scale=True)
    x = np.random.default_rng(1).normal(size=(2, 6, 6, 3))
    assert_allclose(jit(found.model.apply)(found.variables, x), Reference(vit()).vit(x), atol=1e-5)


@pytest.mark.parametrize("new", [3, 7, 16])
def test_positions_are_resized_as_pillow_resizes(new):
    row = np.random.default_rng(0).random((1, 7), np.float32)
    wanted = np.asarray(Image.fromarray(row).resize((new, 1), Image.Resampling.BICUBIC))
    assert_allclose(bicubic(7, new, antialias=True) @ row[0], wanted[0], atol=1e-6)


def test_without_antialiasing_the_kernel_is_keys_with_three_quarters():
    # Half-way between two samples, its four weights are -3/32, 19/32, 19/32 and -3/32.
    wanted = np.array([[19 - 3, 19, -3, 0], [0, -3, 19, 19 - 3]]) / 32
    assert_allclose(bicubic(4, 2, antialias=False), wanted)


def as_dinov2(tensors):
    """Under the names of the transformers library, with the query, key and value apart."""
    rules = {
        "^(cls_token)": r"embeddings.\1",
        "^pos_embed": "embeddings.position_embeddings",
        "^patch_embed.proj": "embeddings.patch_embeddings.projection",
        "^norm": "layernorm",
        "^blocks": "encoder.layer",
        "attn.proj": "attention.output.dense",
        r"ls(\d).gamma": r"layer_scale\1.lambda1",
    }
    renamed = {"embeddings.mask_token": np.zeros((1, 8))}
    for name, tensor in tensors.items():
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        kinds = ("query", "key", "value") if "qkv" in name else ("",)
        for kind, piece in zip(kinds, np.split(tensor, len(kinds)), strict=True):
            renamed[name.replace("attn.qkv", f"attention.attention.{kind}")] = piece
    return renamed


def test_the_names_and_the_config_of_the_transformers_library_are_read():
    wanted = load_pretrained(saved(vit())).variables
    found = load_pretrained(saved(as_dinov2(vit()), model_type="dinov2", layer_norm_eps=1e-12))
    jax.tree.map(assert_array_equal, found.variables, wanted)
    assert (found.model.antialias, found.model.epsilon) == (False, 1e-12)


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        (vit() | {"blocks.1.mlp.fc2.bias": None}, {}, "missing: blocks.1.mlp.fc2.bias"),
        (vit() | {"reg_token": np.ones((1, 4, 8))}, {}, "extra: reg_token"),
        (vit() | {"pos_embed": np.ones((1, 6, 8))}, {}, "is (1, 6, 8) and should be (1, 5, 8)"),
        (vit(), {"global_pool": "avg"}, "sets global_pool=avg"),
        (vit(), {"num_attention_heads": "six"}, "six"),
        (convnext() | {"stem.1.bias": np.ones(3)}, {}, "stem.1.bias is (3,) and should be (4,)"),
        (convnext(), {"architecture": "convnextv2_atto"}, "this is a convnextv2_atto"),
    ],
)
def test_weights_that_do_not_fit_are_explained(tensors, config, words):
    with pytest.raises(UserError, match=r"^model\.pretrained[^\n]*$") as caught:
        load_pretrained(saved(tensors, **config))
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("model=convnext", "set model=vit"),
        ("model=vit model.depth=3", "need model.depth=2"),
        ("model=vit model.freeze=layer1", "stem, blocks_0, blocks_1, norm"),
        ("model=vit model.freeze=stem model.backbone_lr={stem:0.1}", "no part that learns is stem"),
        ("model=vit ~optimizer optimizer._target_=optax.lion", "give the trained layers' rate"),
        ("model=vit model.freeze=true model.layer_decay=0.5", "no effect on a frozen backbone"),
    ],
)
def test_a_mistake_costs_one_line(settings, words, cli):
    line = cli("train", *DIGITS, f"model.pretrained={saved(vit())}", *settings.split()).refusal()
    assert words in line


def moves(run, before):
    """The largest change in each top-level layer. Adam's first step is as large as its rate."""
    gaps = jax.tree.map(
        lambda new, old: abs(new - old).max(),
        *({n: p[n] for n in before if n != "head"} for p in (run.params, before)),
    )
    return {name: float(max(jax.tree.leaves(own))) for name, own in gaps.items()}


def test_a_vit_is_fine_tuned_gently_at_a_size_that_it_takes_and_exported(capsys):
    source = saved(vit(), num_attention_heads=2, pretrained_cfg={"mean": [0.5] * 3, "std": [2] * 3})
    tuning = "model.freeze=stem", "model.layer_decay=0.5"
    run = holdover.train(*DIGITS, "model=vit", f"model.pretrained={source}", *tuning)
    assert run.image_shape == (9, 9, 3)
    assert "parameters, model.backbone_lr=2e-05) on 10 classes of 9x9x3" in capsys.readouterr().err
    assert_array_equal(run.buffers.normalizer.var, [4, 4, 4])
    rates = {"stem": 0, "blocks_0": 2e-5 / 4, "blocks_1": 2e-5 / 2, "norm": 2e-5}
    assert moves(run, load_pretrained(source).variables["params"]) == pytest.approx(rates, rel=0.02)
    assert run.export("vit.onnx") < 1e-4
    run.export("vit.safetensors")
    again = load_pretrained("vit.safetensors")
    assert (again.model, again.std) == (run.model.network.clone(), (2, 2, 2))
    assert load_file("vit.safetensors").keys() == vit().keys()
    jax.tree.map(assert_array_equal, again.variables["params"], run.params)


def test_a_convnext_regresses_from_grey_images_with_a_rate_for_each_part_and_is_exported():
    rng, source = np.random.default_rng(0), saved(convnext())
    data = rng.integers(256, size=(20, 4, 4), dtype="u1"), rng.normal(50, 9, (20, 5))
    settings = ("experiment=digits", "task=regress", "epochs=1", "model=convnext", "schedule=fixed")
    tuning = f"model.pretrained={source}", "model.backbone_lr={stem:1e-4,norm:1e-2}"
    run = holdover.train(*settings, *tuning, data=data)
    assert run.image_shape == (8, 8, 1)
    before = load_pretrained(source).for_channels(1).variables["params"]
    rates = {"stem": 1e-4, "stages_0": 2e-4, "stages_1": 2e-4, "norm": 1e-2}
    assert moves(run, before) == pytest.approx(rates, rel=0.02)
    assert run.export("convnext.onnx") < 1e-4
    run.export("convnext.safetensors")
    shapes = jax.tree.map(np.shape, load_file("convnext.safetensors"))
    assert shapes == jax.tree.map(np.shape, convnext()) | {"stem.0.weight": (4, 1, 4, 4)}


def test_freezing_up_to_the_last_part_leaves_only_the_head():
    source = saved(vit())
    run = holdover.train(*DIGITS, "model=vit", f"model.pretrained={source}", "model.freeze=norm")
    assert not any(moves(run, load_pretrained(source).variables["params"]).values())
    assert run.config.model.backbone_lr is None


def test_a_vit_of_any_width_gets_timms_names():
    model, images = ViT(2, depth=1, width=200, heads=4, patch=2, grid=1), np.zeros((1, 2, 2, 3))
    shapes = jax.eval_shape(model.init, jax.random.key(0), images)
    tensors, _ = as_torch(jax.tree.map(lambda x: np.zeros(x.shape), shapes))
    assert tensors["blocks.0.attn.qkv.weight"].shape == (600, 200)


def test_a_resnet_segmenters_features_are_the_input_of_its_head():
    model, images = Normalized(ResNetUNet(3, width=2, stem="small")), np.zeros((1, 8, 8, 1))
    init = partial(model.init_with_output, method="with_features")
    (_, features), variables = jax.eval_shape(init, jax.random.key(0), images)
    assert features.shape == (1, 8, 8, variables["params"]["head"]["kernel"].shape[0])
