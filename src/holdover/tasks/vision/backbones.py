"""The network of a classifier or a detector: images in, a vector out."""

from functools import cached_property, lru_cache
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from holdover.config.optimization import build_optimizer
from holdover.core.compiling import jit_for_one_use
from holdover.core.randomness import key_for
from holdover.core.task import Variables
from holdover.data import ImageData, Preprocessing
from holdover.errors import UserError, blame
from holdover.models import ConvNet, LeNet, Pretrained, ResNet, graft, load_pretrained
from holdover.models.normalized import Normalized
from holdover.models.strips import StripCRNN, StripGRU
from holdover.tasks.classify.config import Resnet
from holdover.tasks.gradient import Descent, Loss, Placement
from holdover.tasks.networks import network_for
from holdover.tasks.spec import Objects
from holdover.tasks.vision.building import try_out
from holdover.tasks.vision.feed import Feed, pixel_statistics

_BUILT_IN: dict[str, Any] = {"lenet": LeNet, "convnet": ConvNet, "resnet": ResNet}
_BUILT_IN |= {"gru": StripGRU, "crnn": StripCRNN}
_SMALL_BELOW = 64  # pixels


class Backbone:
    """The model of a config, which it resolves, with its first variables and its gradient step."""

    def __init__(
        self, config: Any, objects: Objects, data: ImageData, outputs: int, restoring: bool
    ) -> None:
        self._data, self._outputs, self._restoring = data, outputs, restoring
        self._weights, self.frozen = None, False
        if isinstance(resnet := config.model, Resnet):
            if resnet.pretrained is not None and not restoring:
                channels = data.preprocessing.channels
                self._weights = load_pretrained(resnet.pretrained, channels=channels)
            resolved = _resolve_resnet(resnet, data.preprocessing, self._weights)
            config, self.frozen = config.model_copy(update={"model": resolved}), resnet.freeze
        self.config, self.model = config, make_model(config, objects, outputs)
        self._init = _compiled_init(self.model, data.preprocessing.shape)

    @cached_property
    def shapes(self) -> Variables:
        return jax.eval_shape(self._init, np.uint32(0))

    def descent(self, loss: Loss, placement: Placement, feed: Feed) -> Descent:
        config = self.config
        optimizer = build_optimizer(config.optimizer, config.schedule)
        descent = Descent(
            loss, optimizer, placement, config.ema, ("head",) if self.frozen else None
        )
        images = jax.ShapeDtypeStruct((config.batch_size, *self._data.preprocessing.shape), "f4")
        with blame("model"):
            found = jax.tree.map(jnp.shape, jax.eval_shape(self.model.apply, self.shapes, images))
            if found != (wanted := (config.batch_size, self._outputs)):
                raise UserError(f"model: must give (batch, outputs) = {wanted}, not {found}")
            try_out(descent, self.shapes, feed)
        return descent

    def first(self) -> Variables:
        variables, weights = self._init(np.uint32(self.config.seed)), self._weights
        normalizer = variables["batch_stats"].pop("normalizer")
        if weights:
            variables = graft(weights, variables)
        normalize = self.config.data.normalize is not False
        if normalize and weights:
            normalizer |= {"mean": np.array(weights.mean), "var": np.square(weights.std)}
        elif normalize and not self._restoring:
            normalizer = pixel_statistics(self._data.train, self._data.preprocessing.peak)
        variables["batch_stats"]["normalizer"] = jax.tree.map(jnp.float32, normalizer)
        return variables


def make_model(config: Any, objects: Objects, outputs: int) -> Normalized:
    """From a resolved config, such as a run has stored."""

    def built_in() -> nn.Module:
        shape = config.model.settings(without=("pretrained", "freeze"))
        return _BUILT_IN[config.model.name](outputs, **shape)

    return Normalized(network_for(config, objects, built_in, outputs))


def _resolve_resnet(section: Resnet, images: Preprocessing, weights: Pretrained | None) -> Resnet:
    """Fills in what was left null: from the pretrained weights, or else as a ResNet-18."""
    stem = "small" if min(images.height, images.width) < _SMALL_BELOW else "full"
    like = weights.model if weights else ResNet(0, depth=18, width=64, stem=stem)  # type: ignore[arg-type]
    unset = [key for key in ("depth", "width", "stem") if getattr(section, key) is None]
    return section.model_copy(update={key: getattr(like, key) for key in unset})


@lru_cache(maxsize=4)
def _compiled_init(model: Normalized, shape: tuple[int, ...]) -> Any:
    return jit_for_one_use(lambda seed: model.init(key_for(seed, "init"), jnp.zeros((1, *shape))))
