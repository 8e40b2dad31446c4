import colorsys

import jax
import numpy as np
import pytest
from scipy import ndimage

from holdover import UserError
from holdover.tasks.vision.augment import Augmentation, rotate, shift_hue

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


def test_rotation_is_scipys():
    image = np.random.default_rng(0).random((9, 14, 3), np.float32)
    expected = ndimage.rotate(image, 25, reshape=False, order=1, mode="nearest")
    np.testing.assert_allclose(jax.jit(rotate)(image, np.deg2rad(25)), expected, atol=1e-5)


def test_a_shift_of_hue_is_that_of_colorsys():
    pixels = np.random.default_rng(0).random((40, 3))
    pixels[:3] = [[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0]]
    hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in pixels)
    expected = [colorsys.hsv_to_rgb((h - 0.2) % 1, s, v) for h, s, v in hsv]
    np.testing.assert_allclose(jax.jit(shift_hue)(pixels[None], -0.2)[0], expected, atol=1e-5)
    with pytest.raises(UserError, match="grey images"):
        outcomes(hue=0.1)


def test_masks_and_boxes_follow_their_image():
    masks = np.zeros((20, 48, 64), np.uint8)
    masks[:, 12:26, 22:32] = 7
    images = np.float32(masks[..., None] / 7)
    boxes = np.tile(np.float32([27 / 64, 19 / 48, 10 / 64, 14 / 48]), (20, 1, 1))
    augment = Augmentation(flip=True, turn=True, rotate=180, zoom=0.2, shift=0.05)
    key = jax.random.key(0)
    images_moved, masks_moved = jax.device_get(jax.jit(augment.with_masks)(images, masks, key))
    assert (masks_moved.dtype, set(masks_moved.flat)) == (np.uint8, {0, 7})
    assert abs(images_moved[..., 0] - masks_moved / 7).max() < 0.9
    _, boxes_moved, _ = jax.device_get(jax.jit(augment.with_boxes)(images, boxes, key))
    for mask, (box,) in zip(masks_moved, boxes_moved * [64, 48, 64, 48], strict=True):
        y, x = np.nonzero(mask)
        assert box[:2] == pytest.approx([x.mean() + 0.5, y.mean() + 0.5], abs=0.7)
        assert box[2:] == pytest.approx([np.ptp(x) + 1, np.ptp(y) + 1], abs=2.5)


def test_mixup_blends_images_and_losses_in_the_same_beta_distributed_proportion():
    levels = np.float32([0, 1])

    def blended(key):
        images, mix = Augmentation(mixup=0.4).mixed(levels.reshape(2, 1, 1, 1), key)
        return images.ravel(), mix(lambda targets: 3 * targets, levels)

    images, losses = jax.jit(jax.vmap(blended))(jax.random.split(jax.random.key(0), 2000))
    np.testing.assert_allclose(losses, 3 * images, atol=1e-6)
    assert np.var(images[:, 0]) == pytest.approx(1 / (4 * (2 * 0.4 + 1)), rel=0.05)


def test_a_random_crop_has_the_area_and_shape_asked_for_and_boxes_and_masks_follow():
    height, width, count, key = 40, 60, 200, jax.random.key(0)
    y, x = (np.indices((height, width)) + 0.5) / np.reshape([height, width], (2, 1, 1))
    mask = (abs(x - 0.5) < 0.1) & (abs(y - 0.45) < 0.05)
    images = np.tile(np.float32(np.stack([x, y, mask], -1)), (count, 1, 1, 1))
    augment = Augmentation(resized_crop=0.4)
    boxes = np.tile(np.float32([0.5, 0.45, 0.2, 0.1]), (count, 1, 1))
    cropped, boxes, _ = map(np.asarray, jax.jit(augment.with_boxes)(images, boxes, key))
    # The first two channels hold the place that each pixel came from.
    wide = (cropped[:, 0, 40, 0] - cropped[:, 0, 10, 0]) * 2
    high = (cropped[:, 30, 0, 1] - cropped[:, 10, 0, 1]) * 2
    assert ((wide * high).min(), (wide * high).max()) == pytest.approx((0.4, 1), abs=0.02)
    assert 0.25 < abs(np.log(wide / high)).max() <= np.log(4 / 3) + 1e-4
    weights = cropped[..., 2] / cropped[..., 2].sum((1, 2), keepdims=True)
    centres = np.stack([(weights * x).sum((1, 2)), (weights * y).sum((1, 2))], -1)
    np.testing.assert_allclose(boxes[:, 0, :2], centres, atol=0.01)
    np.testing.assert_allclose(boxes[:, 0, 2:].prod(-1), cropped[..., 2].mean((1, 2)), rtol=0.05)
    _, masks = jax.jit(augment.with_masks)(images, images[..., 2].astype(int), key)
    assert (cropped[..., 2][np.asarray(masks) == 1] > 0.24).all()
    assert (cropped[..., 2][np.asarray(masks) == 0] < 0.76).all()


@pytest.mark.parametrize(("crop", "x"), [(None, 1.05), (0.1, 0.9)], ids=["data.fit", "augment"])
def test_an_object_that_a_crop_has_cut_off_does_not_come_back_with_a_shift(crop, x):
    images = np.zeros((400, 40, 40, 1), np.float32)
    images[:, 19:21, round(40 * x) - 1 : round(40 * x) + 1] = 1
    boxes = np.tile(np.float32([x, 0.5, 0.05, 0.05]), (400, 1, 1))
    augment = Augmentation(resized_crop=crop, shift=0.3)
    moved, _, is_shown = jax.jit(augment.with_boxes)(images, boxes, jax.random.key(0))
    assert is_shown.any() == bool(crop)
    assert np.asarray(moved)[np.asarray(is_shown)[:, 0]].any((1, 2, 3)).all()
