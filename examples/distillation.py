"""A loss that needs the batch: a student learns from another run's answers (Hinton et al. 2015).

holdover train --config-dir examples experiment=digits_distilled loss.teacher=/path/to/RUN
"""

import jax
import optax

import holdover
from holdover.vision import Batch


class Distillation:
    def __init__(self, teacher: str, temperature: float = 4.0, weight: float = 0.9) -> None:
        self.teacher, self.temperature, self.weight = holdover.load(teacher), temperature, weight

    def __call__(self, logits: jax.Array, labels: jax.Array, batch: Batch, classes: tuple) -> tuple:
        teacher, t = self.teacher, self.temperature
        if teacher.classes != classes:
            raise holdover.UserError(f"loss.teacher: its classes are {teacher.classes}")
        images = jax.image.resize(batch.images, (len(labels), *teacher.image_shape), "bilinear")
        targets = jax.nn.softmax(teacher.model.apply(teacher.variables, images) / t)
        soft = t**2 * optax.kl_divergence(jax.nn.log_softmax(logits / t), targets)
        hard = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return self.weight * soft + (1 - self.weight) * hard, {"teacher_loss": soft}
