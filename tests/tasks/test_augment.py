import jax
import numpy as np
import pytest

from holdover.tasks.vision.augment import Augmentation

IMAGE = np.arange(16, dtype=np.float32).reshape(4, 4, 1) / 40 + 0.2


def outcomes(image=IMAGE, **settings):
    batch = np.broadcast_to(image, (400, *image.shape))
    return np.asarray(jax.jit(Augmentation(**settings))(batch, jax.random.key(0)))


def distinct(images):
    return {np.ascontiguousarray(image).tobytes() for image in images}


def test_flips_and_turns_give_each_image_its_own_of_the_eight_symmetries():
    turns = [np.rot90(IMAGE, k) for k in range(4)]
    assert distinct(outcomes()) == distinct([IMAGE])
    assert distinct(outcomes(flip=True)) == distinct([IMAGE, IMAGE[:, ::-1]])
    assert distinct(outcomes(turn=True)) == distinct(turns)
    assert len(distinct(outcomes(flip=True, turn=True))) == 8
    assert distinct(outcomes(IMAGE[:3], turn=True)) == distinct([IMAGE[:3], IMAGE[2::-1, ::-1]])


def test_shifts_reach_equally_far_each_way():
    padded = np.pad(IMAGE, [(1, 1), (1, 1), (0, 0)], mode="edge")
    expected = [padded[i : i + 4, j : j + 4] for i in range(3) for j in range(3)]
    assert distinct(outcomes(shift=0.25)) == distinct(expected)


def test_jitter_scales_the_brightness_within_its_share():
    gains = outcomes(jitter=0.2).mean((1, 2, 3)) / IMAGE.mean()
    assert (gains.min(), gains.max()) == pytest.approx((0.8, 1.2), abs=0.01)


def test_erase_fills_one_patch_with_the_mean():
    images = outcomes(erase=0.5)
    changed = images != IMAGE
    assert changed.sum((1, 2, 3)).max() == 4
    np.testing.assert_allclose(images[changed], IMAGE.mean(), rtol=1e-6)
