"""Masks as users really save them give the classes that were drawn."""

import io
import re

import numpy as np
import pytest
from PIL import Image

from holdover.data import prepare
from holdover.data.mask_pixels import painted, read_mask
from holdover.data.masks import masked_arrays, masked_photos, with_masks
from holdover.data.source import TRAIN, VAL
from holdover.errors import UserError

SIDE = 64
GREYS = np.uint8([0, 128, 255])
COLOURS = np.uint8([[0, 0, 0], [255, 0, 0], [0, 255, 255]])


def cell(seed, side=SIDE):
    """Class 2 inside class 1, on class 0. Any side gives the same shapes."""
    y, x, outer, inner = np.random.default_rng(seed).uniform(
        (0.4, 0.4, 0.25, 0.1), (0.6, 0.6, 0.35, 0.2)
    )
    rows, columns = (np.indices((side, side)) + 0.5) / side
    radius = np.hypot(rows - y, columns - x)
    return (radius < outer).astype(np.uint8) + (radius < inner)


def photo(seed, shape=(SIDE, SIDE)):
    return np.random.default_rng(seed).integers(0, 256, (*shape, 3), np.uint8)


def save(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path)


def read(folder, masks, extension="png", **options):
    """Saves the masks beside photos, and returns the classes and the masks that are read."""
    for i, mask in enumerate(masks):
        save(folder / f"{i}.bmp", photo(i, np.shape(mask)[:2]))
        save(folder / f"{i}_mask.{extension}", mask)
    found = masked_photos(folder, **options)
    return found.source.classes, np.stack([mask.unpacked() for mask in found.masks.values()])


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.uint8(colours).ravel().tolist())
    return image


def renumbered(mask):
    order = np.random.default_rng(mask.sum()).permutation(3).astype(np.uint8)
    return with_palette(order[mask], COLOURS[order.argsort()])


def on_transparent(mask):
    """What lies under the transparent pixels is arbitrary."""
    colours = np.where(mask[..., None] == 0, photo(0), COLOURS[mask])
    return np.dstack([colours, np.uint8([0, 150, 150])[mask]])


def through_jpeg(pixels, quality):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


TRUTH = np.stack([cell(seed) for seed in range(6)])
NUMBERS, LEVELS, HEX = ("0", "1", "2"), ("0", "128", "255"), ("0", "#ff0000", "#00ffff")


@pytest.mark.parametrize(
    ("encode", "extension", "classes"),
    [
        (lambda m: m, "png", NUMBERS),
        (lambda m: m + 1, "PNG", ("1", "2", "3")),
        (lambda m: GREYS[m], "bmp", LEVELS),
        (lambda m: np.dstack([GREYS[m]] * 3), "png", LEVELS),
        (lambda m: np.uint16([0, 1000, 65535])[m], "png", ("0", "1000", "65535")),
        (lambda m: m.astype(np.uint16), "tif", NUMBERS),
        (lambda m: m.astype(np.float32), "tiff", NUMBERS),
        (lambda m: COLOURS[m], "png", HEX),
        (lambda m: np.dstack([m, 0 * m, 0 * m]), "png", ("0", "#010000", "#020000")),
        (lambda m: np.dstack([COLOURS[m], 255 + 0 * m]), "png", HEX),
        (lambda m: np.dstack([COLOURS[m], 0 * m]), "png", HEX),
        (on_transparent, "png", HEX),
        (
            lambda m: np.dstack([0 * m + 255 * (m == 2).astype("u1"), 255 * (m > 0).astype("u1")]),
            "png",
            ("transparent", "0", "255"),
        ),
        (lambda m: with_palette(m, COLOURS[::-1]), "png", NUMBERS),
        (lambda m: with_palette(m, 0 * COLOURS), "png", NUMBERS),
        (lambda m: with_palette(m, COLOURS) if m.sum() % 2 else m, "png", NUMBERS),
        (lambda m: with_palette(m, COLOURS) if m.sum() % 2 else COLOURS[m], "png", HEX),
        (renumbered, "png", HEX),
        (lambda m: GREYS[m], "gif", LEVELS),
    ],
)
def test_every_encoding_gives_the_same_masks(tmp_path, caplog, encode, extension, classes):
    found, masks = read(tmp_path, [encode(mask) for mask in TRUTH], extension)
    assert found == classes
    np.testing.assert_array_equal(masks, TRUTH)
    assert not caplog.text


def test_one_bit_masks_mix_with_black_and_white_ones(tmp_path):
    masks = [mask > 0 if i % 2 else GREYS[2 * (mask > 0)] for i, mask in enumerate(TRUTH)]
    classes, masks = read(tmp_path, masks)
    assert classes == ("0", "255")
    np.testing.assert_array_equal(masks, TRUTH > 0)


@pytest.mark.parametrize(
    "table", [GREYS, COLOURS, GREYS[[0, 2, 1]]], ids=["grey", "colour", "ring"]
)
@pytest.mark.parametrize("damage", ["BOX", "BILINEAR", "LANCZOS", "jpg", "jpg as png"])
def test_blurred_edges_are_mended_and_never_become_classes(tmp_path, caplog, table, damage):
    if damage == "jpg":
        masks = table[TRUTH]
    elif damage == "jpg as png":
        masks = [through_jpeg(table[mask], 75) for mask in TRUTH]
    else:
        large = (Image.fromarray(table[cell(seed, 4 * SIDE)]) for seed in range(len(TRUTH)))
        masks = [mask.resize((SIDE, SIDE), Image.Resampling[damage]) for mask in large]
    classes, masks = read(tmp_path, masks, "jpg" if damage == "jpg" else "png")
    truth = table.reshape(3, -1).sum(1).argsort().argsort()[TRUTH]
    assert len(classes) == 3
    assert np.mean(masks != truth) < 0.01
    # The blend of the two outer classes must not leave a ring of the inner one.
    assert np.sum((masks == truth[0, SIDE // 2, SIDE // 2]) & (TRUTH == 0)) <= 3
    assert "mended stray values" in caplog.text
    assert "0_mask" in caplog.text


def test_an_editors_slips_are_mended(tmp_path, caplog):
    masks = GREYS[TRUTH]
    masks[0, 0, :3], masks[1, 2:4, 2:4], masks[2, 5, 5] = (1, 77, 200), 90, 64
    masks[3][masks[3] == 255] = np.where(np.arange((masks[3] == 255).sum()) < 40, 254, 255)
    masks[4, :5, :5] = 2
    classes, masks = read(tmp_path, masks)
    assert classes == LEVELS
    np.testing.assert_array_equal(masks, TRUTH)
    assert "mended stray values (254, 2, 90, 1, 77 and 2 more) in 73 pixels" in caplog.text


def test_a_stray_index_takes_the_class_round_it(tmp_path):
    masks = TRUTH.copy()
    masks[0, 1, 1], masks[1, 3, 3:5] = 7, 200
    classes, masks = read(tmp_path, masks)
    assert classes == NUMBERS
    np.testing.assert_array_equal(masks, TRUTH)


@pytest.mark.parametrize(
    ("table", "where"),
    [
        ([0, 1, 2, 3], np.s_[2:4, 2:4]),
        ([0, 1, 2, 17], np.s_[2:6, 2:6]),
        ([0, 128, 255, 64], np.s_[2:6, 2:6]),
        ([0, 128, 255, 64], np.s_[2, 2:30]),
        ([0, 100, 200, 215], np.s_[2:6, 2:6]),
        ([*COLOURS, [255, 255, 0]], np.s_[2:6, 2:6]),
    ],
)
def test_a_rare_class_is_no_stray_value(tmp_path, caplog, table, where):
    truth = TRUTH.copy()
    truth[0][where] = 3
    classes, masks = read(tmp_path, np.uint8(table)[truth])
    assert len(classes) == 4
    np.testing.assert_array_equal(masks == masks[0, 2, 2], truth == 3)
    assert "mended" not in caplog.text


@pytest.mark.parametrize("extension", ["png", "jpg"])
def test_a_rare_class_survives_among_blurred_edges(tmp_path, extension):
    large = np.uint8([cell(seed, 4 * SIDE) for seed in range(6)])
    large[0, 10:50, 10:50] = 3
    table = np.uint8([0, 128, 255, 64])
    masks = [Image.fromarray(table[mask]).reduce(4) for mask in large]
    classes, masks = read(tmp_path, masks, extension)
    np.testing.assert_allclose(list(map(int, classes)), [0, 64, 128, 255], atol=3)
    assert (masks[0, 3:12, 3:12] == 1).all()
    assert np.sum(masks[1:] == 1) <= 5


def test_small_objects_in_a_set_of_zeros_and_ones_are_a_class(tmp_path):
    truth = np.zeros_like(TRUTH)
    truth[0, 5, 5] = 1
    classes, masks = read(tmp_path, truth)
    assert classes == ("0", "1")
    np.testing.assert_array_equal(masks, truth)


@pytest.mark.parametrize("ignore", [255, "#e0e0c0"])
def test_the_ignore_value_is_no_class(tmp_path, caplog, ignore):
    truth, colours = TRUTH.copy(), np.zeros((256, 3))
    truth[:, :4], colours[:3], colours[255] = 255, COLOURS, (224, 224, 192)
    saved = [with_palette(mask, colours) for mask in truth]
    classes, masks = read(tmp_path, saved, ignore=[ignore])
    assert classes == NUMBERS
    np.testing.assert_array_equal(masks, truth.astype(np.int8))
    assert not caplog.text


def with_void(width):
    truth = TRUTH.copy()
    truth[:, :4, :width] = 255
    return truth


VOC = np.uint8([[0, 0, 0], [128, 0, 0], [0, 255, 0], *[[224, 224, 192]] * 253])


@pytest.mark.parametrize("width", [1, SIDE], ids=["specks", "band"])
@pytest.mark.parametrize("encode", [np.asarray, lambda m: with_palette(m, VOC), lambda m: VOC[m]])
def test_void_is_ignored(tmp_path, caplog, encode, width):
    classes, masks = read(tmp_path, list(map(encode, with_void(width))))
    assert len(classes) == 3
    np.testing.assert_array_equal(masks, with_void(width).astype(np.int8))
    assert not caplog.text


def test_255_is_a_class_if_it_is_named_or_white_or_in_a_stored_run(tmp_path):
    assert read(tmp_path, with_void(SIDE), split_version=1)[0] == (*NUMBERS, "255")
    named = {"rest": [0], "cell": [1, 2], "rim": [255]}
    assert (read(tmp_path, with_void(SIDE), classes=named)[1][:, :4] == 2).all()
    for levels in GREYS, GREYS[[0, 2, 2]]:
        masks = read(tmp_path, [with_palette(levels[m], VOC[::-1]) for m in TRUTH])[1]
        assert masks.min() == 0


@pytest.mark.parametrize(
    ("masks", "options"),
    [
        ([*TRUTH[:3].clip(0, 1), *255 * TRUTH[3:].clip(0, 1)], {}),
        (with_void(SIDE), {"classes": ["a", "b", "c", "d"]}),
    ],
)
def test_a_255_that_may_be_void_or_a_class_is_asked_about(tmp_path, masks, options):
    with pytest.raises(UserError, match=r"255 may be a class.*data\.ignore=255"):
        read(tmp_path, masks, **options)
    assert read(tmp_path, masks, ignore=[255])[1].min() == -1


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("under", [0, 255, photo(0)], ids=["black", "white", "noise"])
def test_a_transparent_mask_with_nothing_drawn_has_no_object(tmp_path, ink, under):
    truth = TRUTH > 0
    truth[4:] = False
    layers = [np.dstack([np.where(m[..., None], [ink] * 3, under), 255 * m]) for m in truth]
    np.testing.assert_array_equal(read(tmp_path, np.uint8(layers))[1], truth)


@pytest.mark.parametrize("table", [[0, 0, 255], [255, 255, 0], [0, 0, 128], [0, 128, 255]])
def test_thin_lines_in_jpeg_masks_are_a_class(tmp_path, table):
    truth = np.uint8(TRUTH == 2)
    for number, mask in enumerate(truth):
        mask[range(SIDE), np.arange(SIDE) // 3 + number] = mask[5 + number] = 2
    classes, masks = read(tmp_path, np.uint8(table)[truth], "jpg")
    levels = np.unique(table)
    np.testing.assert_allclose(list(map(int, classes)), levels, atol=8)
    is_line = levels[masks] == table[2]
    assert np.sum(is_line != (truth == 2)) < 0.02 * np.sum(truth == 2)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_photos_given_as_masks_are_refused_at_the_first(tmp_path, mode):
    smooth = (Image.fromarray(photo(i, (5, 5))).resize((400, 400)) for i in range(2))
    with pytest.raises(UserError, match=r"^\S*0_mask.png: it looks like a photo.* limit of 4%"):
        read(tmp_path, [picture.convert(mode) for picture in smooth])


def lay_out_voc(root, lists):
    for i, mask in enumerate(TRUTH):
        save(root / f"JPEGImages/{i}.jpg", photo(i))
        save(root / f"SegmentationClass/{i}.png", with_palette(mask, VOC))
        save(root / f"SegmentationObject/{i}.png", with_palette(mask.clip(0, 1), VOC))
    for name, ids in lists.items():
        (root / "ImageSets" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "ImageSets" / name).write_text("\n".join(ids))


@pytest.mark.parametrize(
    ("path", "masks"),
    [(".", None), ("..", None), (".", "SegmentationClass"), ("JPEGImages", "SegmentationClass")],
)
def test_vocs_folders_give_the_masks_of_classes_and_the_lists_their_sets(tmp_path, path, masks):
    lists = {"Segmentation/train.txt": "0135", "Segmentation/val.txt": "24", "Main/val.txt": "06"}
    lay_out_voc(root := tmp_path / "VOC2012", lists)
    save(root / "JPEGImages/6.jpg", photo(6))  # Most of VOC's photos have only boxes.
    found = masked_photos(root / path, masks and root / masks)
    assert found.source.splits.tolist() == [TRAIN, TRAIN, VAL, TRAIN, VAL, TRAIN]
    np.testing.assert_array_equal([mask.unpacked() for mask in found.masks.values()], TRUTH)


def test_a_stored_run_keeps_the_split_that_was_drawn_for_it(tmp_path):
    lay_out_voc(tmp_path, {"Segmentation/train.txt": "0135", "Segmentation/val.txt": "24"})
    assert not masked_photos(tmp_path, split_version=1).source.splits.any()


def test_two_folders_of_masks_get_advice_that_works(tmp_path):
    for i, mask in enumerate(TRUTH):
        for folder, picture in ("images", photo(i)), ("masks", mask), ("labels", mask):
            save(tmp_path / folder / f"{i}.png", picture)
    with pytest.raises(UserError, match=r"point data\.path at the photos and data\.masks at"):
        masked_photos(tmp_path)
    assert masked_photos(tmp_path / "images", tmp_path / "masks").source.classes == NUMBERS


def test_classes_are_named_ordered_and_merged(tmp_path):
    names = ("background", "cytoplasm", "nucleus")
    assert read(tmp_path, GREYS[TRUTH], classes=names)[0] == names
    classes, masks = read(tmp_path, GREYS[TRUTH], classes={"cell": [128, "white"], "rest": [0]})
    assert classes == ("cell", "rest")
    np.testing.assert_array_equal(masks, TRUTH == 0)
    assert read(tmp_path, TRUTH, classes=[*names, "absent"])[0] == (*names, "absent")


@pytest.mark.parametrize(
    ("masks", "options", "message"),
    [
        (GREYS[TRUTH], {"classes": {"a": [0], "b": [255]}}, r"also hold 128 \(as in .*0_mask.tif"),
        (GREYS[TRUTH], {"classes": ["a", "b"]}, r"2 names, and the masks have 3 classes"),
        (TRUTH, {"classes": {"a": [0], "b": [1]}, "ignore": [1]}, "give 1 more than one meaning"),
        (0 * TRUTH, {}, "needs two classes or more"),
        ([*TRUTH, photo(9)], {}, "6_mask.tif: it looks like a photo"),
        (TRUTH / np.float32(2), {}, "0_mask.tif: a mask holds whole numbers"),
    ],
)
def test_masks_that_cannot_be_read_are_explained(tmp_path, masks, options, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, masks, "tif", **options)


@pytest.mark.parametrize(
    ("photos", "masks", "options"),
    [
        ("{}.bmp", "{}.png", {}),
        ("{}.png", "{}.JPG", {}),
        ("set 1/{}.PNG", "set 1/{}_mask.png", {}),
        ("Cell{}.jpg", "cell{}-GT.TIF", {}),
        ("img_{}.png", "mask_{}.png", {}),
        ("{}.jpg", "{}.jpg.png", {}),
        ("images/{}.png", "masks/{}.png", {}),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", {}),
        ("raw/00{}.png", "Ground Truth/{}_segmentation.png", {}),
        ("case{0}/images/a.png", "case{0}/labels/a.png", {}),
        ("images/p{0}/{0}.png", "masks/{0}.png", {}),
        ("a/{}.png", "b/{}.png", {"masks": "b"}),
        ("{}.png", "drawn/{}_L.png", {"masks": "drawn"}),
        ("a/{}_training.tif", "b/{}_manual1.gif", {"path": "a", "masks": "b"}),
        ("a/{}.png", "{}.png", {"path": "a", "masks": "."}),
        ("{}.bmp", "{}.png", {"masks": "."}),
        ("{}.bmp", "{}.png", {"extension": "bmp"}),
        ("{}.png", "{}_Anna.png", {"suffix": "_anna"}),
    ],
)
def test_each_photo_finds_its_mask(tmp_path, caplog, photos, masks, options):
    for i in 1, 2, 11:
        save(tmp_path / photos.format(i), photo(i))
        save(tmp_path / masks.format(i), 255 * (cell(i) > 0).astype(np.uint8))
    places = {key: tmp_path / options[key] for key in ("path", "masks") if key in options}
    found = masked_photos(**{"path": tmp_path} | options | places)
    assert [*found.source.pictures()] == [tmp_path / photos.format(i) for i in (1, 2, 11)]
    for i, mask in zip((1, 2, 11), found.masks.values(), strict=True):
        np.testing.assert_array_equal(mask.unpacked(), cell(i) > 0)
    assert "unused" not in caplog.text


@pytest.mark.parametrize("layout", ["{split}/{role}", "{role}/{split}", "{split}_{role}"])
def test_the_datas_own_split_is_kept(tmp_path, caplog, layout):
    for i, split in enumerate(["train", "train", "val", "test"]):
        save(tmp_path / layout.format(split=split, role="images") / f"{i % 2}.png", photo(i))
        if split != "test":
            save(tmp_path / layout.format(split=split, role="masks") / f"{i % 2}.png", TRUTH[i])
    found = masked_photos(tmp_path)
    data = with_masks(prepare(found.source, test_fraction=0), found)
    np.testing.assert_array_equal(data.train.labels[:], TRUTH[:2])
    np.testing.assert_array_equal(data.val.labels[:], TRUTH[2:3])
    assert "the test set has no masks" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("1.bmp 1.png 2.bmp 3.bmp 3.png", r"1 sample .*2\.bmp has no mask"),
        ("a/1.bmp a/2.bmp a/2.png b/1.png b/3.bmp b/3.png", r"a/1\.bmp has no mask"),
        ("1.bmp 1_mask.png 1_gt.png", "several masks, 1_gt.png, 1_mask.png"),
        ("1.bmp 2.bmp", "cannot tell masks from photos"),
        ("images/a.bmp masks/b.png", r"no mask \(masks/b.png\) is named after a photo"),
    ],
)
def test_a_photo_without_its_one_mask_is_named(tmp_path, files, message):
    for i, name in enumerate(files.split()):
        save(tmp_path / name, cell(i) if name.endswith("png") else photo(i))
    with pytest.raises(UserError, match=message):
        masked_photos(tmp_path)


def test_every_mask_of_another_size_and_every_broken_one_is_named(tmp_path):
    read(tmp_path, TRUTH)
    save(tmp_path / "1_mask.png", TRUTH[1, :40])
    (tmp_path / "4_mask.png").write_bytes(b"")
    message = (
        r"2 samples.*1_mask.png is 64 x 40 pixels, and its photo 64 x 64; .*4_mask.png: an emp"
    )
    with pytest.raises(UserError, match=message):
        masked_photos(tmp_path)


def test_groups_stay_together_and_a_changed_mask_changes_the_fingerprint(tmp_path):
    def prepared():
        found = masked_photos(tmp_path, group=r"(p\d)")
        return with_masks(prepare(found.source, size=16, fold=0, folds=3, val_fraction=0), found)

    for i in range(6):
        save(tmp_path / f"p{i // 2}_{i}.bmp", photo(i))
        save(tmp_path / f"p{i // 2}_{i}.png", TRUTH[i])
    data = prepared()
    assert len(data.test) == 2
    assert len({name[:2] for name in data.test.names}) == 1
    rows = [int(re.search(r"_(\d)", name)[1]) for name in data.test.names]
    np.testing.assert_array_equal(data.test.labels[:], TRUTH[rows, 2::4, 2::4])
    save(tmp_path / "p0_0.png", TRUTH[1])
    assert prepared().fingerprint != data.fingerprint


def test_masks_come_from_arrays_too():
    images = [photo(i) for i in range(6)]
    truth = np.where(TRUTH == 1, -1, TRUTH.astype(np.int64))
    found = masked_arrays((images, truth), "mine", None, [-1])
    assert found.source.classes == ("0", "2")
    np.testing.assert_array_equal(found.masks["3"].unpacked(), truth[3].clip(max=1))
    with pytest.raises(UserError, match="train needs one mask for each image"):
        masked_arrays((images, truth[:2]), "mine", None, [])


@pytest.mark.parametrize(
    "values", [[0, 1, 2], [0, 300, 65535], [0, "#ff0000", 255], ["transparent", 0, "#00ff00"]]
)
def test_a_painted_mask_is_read_back_with_its_values(values):
    found = masked_arrays(([photo(0)], [painted(TRUTH[0], values)]), "mine", None, [])
    assert found.source.classes == tuple(map(str, values))
    np.testing.assert_array_equal(found.masks["0"].unpacked(), TRUTH[0])


def test_a_mask_is_turned_upright_as_its_photo_is(tmp_path):
    (exif := Image.Exif())[274] = 6  # This orientation means a quarter turn clockwise.
    Image.fromarray(TRUTH[0, :40]).save(tmp_path / "mask.png", exif=exif)
    found = read_mask(tmp_path / "mask.png", "mask")
    np.testing.assert_array_equal(found.codes, np.rot90(TRUTH[0, :40], -1))


def test_a_list_of_names_for_colours_says_which_went_to_which(tmp_path, caplog):
    read(tmp_path, np.uint8([[255] * 3, [255, 0, 0], [0, 0, 99]])[TRUTH], classes=["a", "b", "c"])
    assert re.search(r"a is #000063 .*, b is #ff0000 .*, c is 255", caplog.text)


def test_two_classes_that_are_nearly_equal_are_asked_about_unless_they_share_a_mask(tmp_path):
    with pytest.raises(UserError, match=r"one class or two; .*cell:\[127,128\]"):
        read(tmp_path, [*GREYS[TRUTH[:3]], *np.uint8([0, 127, 255])[TRUTH[3:]]])
    assert read(tmp_path, np.uint8([0, 127, 128])[TRUTH])[0] == ("0", "127", "128")


def test_a_split_below_the_folder_of_the_photos_is_kept(tmp_path):
    for i, split in enumerate(["train", "train", "val"]):
        save(tmp_path / f"leftImg8bit/{split}/{i}.png", photo(i))
        save(tmp_path / f"gt/{split}/{i}.png", GREYS[TRUTH[i]])
    assert masked_photos(tmp_path).source.splits.tolist() == [TRAIN, TRAIN, VAL]
