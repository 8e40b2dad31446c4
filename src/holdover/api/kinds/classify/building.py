"""From a classifier's config to its Task."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from holdover.api.config.classify import ClassifyConfig, Resnet
from holdover.api.config.optimization import build_optimizer
from holdover.api.kinds.classify.networks import make_model, resolve_resnet
from holdover.api.kinds.images import built, feed_for, placement_for, try_out
from holdover.api.run import Built, Objects
from holdover.core.compiling import jit_for_one_use
from holdover.core.randomness import key_for
from holdover.core.task import Variables
from holdover.data import ImageData
from holdover.errors import UserError, blame, suggest
from holdover.models import Pretrained, graft, load_pretrained
from holdover.models.normalized import Normalized
from holdover.tasks.augment import Augmentation
from holdover.tasks.classify import ClassifierLoss, Classify
from holdover.tasks.feed import pixel_statistics
from holdover.tasks.gradient import Descent


def build(config: ClassifyConfig, objects: Objects, restoring: bool) -> Built:
    placement = placement_for(config)
    data = config.data.prepare()
    if len(data.classes) < 2:
        raise UserError(
            f"data: the only class is {data.classes[0]}; a classifier needs two or more"
        )
    weights, frozen = None, False
    if isinstance(resnet := config.model, Resnet):
        if resnet.pretrained is not None and not restoring:
            weights = load_pretrained(resnet.pretrained, channels=data.preprocessing.channels)
        resolved = resolve_resnet(resnet, data.preprocessing, weights)
        config, frozen = config.model_copy(update={"model": resolved}), resnet.freeze
    model = make_model(config, objects, len(data.classes))

    feed = feed_for(config, data.train, placement)
    config = config.with_lengths(feed.steps_per_epoch)
    loss = ClassifierLoss(
        model,
        data.preprocessing.peak,
        Augmentation(**config.augment.settings()),
        config.loss.label_smoothing,
        class_weights(config.loss.class_weights, data.train.labels, data.classes),
        frozen,
    )
    optimizer = build_optimizer(config.optimizer, config.schedule)
    descent = Descent(loss, optimizer, placement, config.ema, only=("head",) if frozen else None)
    with blame("model"):
        variables = jax.eval_shape(_compiled_init(model, data.preprocessing.shape), np.uint32(0))
        _check_logits(model, variables, data, config.batch_size)
        try_out(descent, variables, feed)
    first = partial(_first_variables, model, config, data, weights, measure=not restoring)
    task = Classify(descent, first, feed, config.seed, model, data, config.batch_size)
    return built(task, config, model.network, variables, data)


def class_weights(
    choice: Any, labels: np.ndarray, classes: Sequence[str]
) -> tuple[float, ...] | None:
    if choice == "balanced":
        counts = np.bincount(labels, minlength=len(classes))
        return tuple((len(labels) / len(classes) / np.maximum(counts, 1)).tolist())
    if isinstance(choice, dict):
        named = {str(name): weight for name, weight in choice.items()}
        for name in named.keys() - set(classes):
            raise UserError(f"loss.class_weights: no class is {name}; {suggest(name, classes)}")
        return tuple(float(named.get(name, 1)) for name in classes)
    if choice is not None and len(choice) != len(classes):
        raise UserError(f"loss.class_weights: give one for each of {', '.join(classes)}")
    return None if choice is None else tuple(map(float, choice))


@lru_cache(maxsize=4)
def _compiled_init(model: Normalized, shape: tuple[int, ...]) -> Any:
    return jit_for_one_use(lambda seed: model.init(key_for(seed, "init"), jnp.zeros((1, *shape))))


def _first_variables(
    model: Normalized,
    config: ClassifyConfig,
    data: ImageData,
    weights: Pretrained | None,
    *,
    measure: bool,
) -> Variables:
    variables = _compiled_init(model, data.preprocessing.shape)(np.uint32(config.seed))
    normalizer = variables["batch_stats"].pop("normalizer")
    if weights:
        variables = graft(weights, variables)
    normalize = config.data.normalize is not False
    if normalize and weights:
        normalizer |= {"mean": np.array(weights.mean), "var": np.square(weights.std)}
    elif normalize and measure:
        normalizer = pixel_statistics(data.train, data.preprocessing.peak)
    variables["batch_stats"]["normalizer"] = jax.tree.map(jnp.float32, normalizer)
    return variables


def _check_logits(model: Normalized, variables: Variables, data: ImageData, batch: int) -> None:
    images = jax.ShapeDtypeStruct((batch, *data.preprocessing.shape), jnp.float32)
    found = jax.tree.map(jnp.shape, jax.eval_shape(model.apply, variables, images))
    if found != (wanted := (batch, len(data.classes))):
        raise UserError(
            f"model: must give logits of shape (batch, classes) = {wanted}, not {found}"
        )
