import struct
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from holdover.data import find_images, open_image
from holdover.data.images import peek, pixels_of
from holdover.errors import UserError


def png(width, height, depth, colour_type, rows):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(data) + chunk(b"IEND")


def tiff(picture, order, deflate):
    """16-bit RGB, which Pillow cannot write."""
    data = picture.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    height, width, _ = picture.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 8, 277: 3}
    tags |= {278: height, 279: len(data), 284: 1}
    entries = b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, v) for tag, v in tags.items())
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return header + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "RGB"), ("a.BMP", "RGB"), ("é b.tif", "RGB"), ("a.png", "RGBA"), ("a.tif", "CMYK")],
)
def test_colour_is_the_same_however_it_is_saved(save, noise, name, mode):
    picture = noise()
    assert_array_equal(open_image(save(name, Image.fromarray(picture).convert(mode))), picture)


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif", "a.gif"])
@pytest.mark.parametrize("mode", ["L", "P"])
def test_grey_has_one_channel(save, noise, name, mode):
    picture = noise((8, 10))
    path = save(name, Image.fromarray(picture).convert(mode))
    assert_array_equal(open_image(path), picture[..., None])
    assert peek(path) == (8, 10, 1, False)


def test_a_cmyk_jpeg_is_not_inverted(save):
    path = save("a.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), quality=100)
    np.testing.assert_allclose(open_image(path)[0, 0], [255, 0, 0], atol=2)


def test_a_palette_photo_keeps_its_colours(save, noise):
    indices, palette = noise((8, 10), top=3), noise((3, 3))
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    path = save("a.png", image)
    assert_array_equal(open_image(path), palette[indices])


def test_white_lies_behind_what_is_transparent(save):
    path = save("a.png", np.array([[[9, 9, 9, 0], [0, 0, 255, 51], [1, 2, 3, 255]]], np.uint8))
    assert open_image(path).tolist() == [[[255, 255, 255], [204, 204, 255], [1, 2, 3]]]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(save, noise, name, orientation, turns):
    upright = np.kron(noise((2, 3)), np.ones((8, 8), np.uint8))  # JPEG keeps whole blocks
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 100} if name == "a.jpg" else {}
    path = save(name, np.rot90(upright, turns), exif=exif, **options)
    assert_array_equal(open_image(path)[..., 0], upright)
    with Image.open(path) as image:
        assert_array_equal(pixels_of(image)[..., 0], upright)
    assert peek(path)[:2] == (16, 24)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.tif", "i4"), ("a.tif", "f4")],
)
def test_deep_grey_keeps_its_counts(save, noise, name, dtype):
    counts = noise((8, 10), top=4096)
    opened = open_image(save(name, counts.astype(dtype)))
    assert opened.dtype == np.uint16
    assert_array_equal(opened[..., 0], counts)


@pytest.mark.parametrize(("colour_type", "stored", "kept"), [(2, 3, 3), (6, 4, 3), (4, 2, 1)])
def test_a_16_bit_png_keeps_its_lower_bits(tmp_path, noise, colour_type, stored, kept):
    counts = noise((4, 5, stored), top=4096)
    path = tmp_path / "a.png"
    path.write_bytes(png(5, 4, 16, colour_type, [row.astype(">u2").tobytes() for row in counts]))
    assert_array_equal(open_image(path), counts[..., :kept])
    assert peek(path) == (4, 5, kept, True)
    with Image.open(path) as image:
        assert_array_equal(pixels_of(image), counts[..., :kept])


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflate", [False, True])
def test_a_16_bit_colour_tiff_keeps_its_lower_bits(tmp_path, noise, order, deflate):
    counts = noise((4, 5, 3), top=4096)
    (tmp_path / "a.tif").write_bytes(tiff(counts, order, deflate))
    assert_array_equal(open_image(tmp_path / "a.tif"), counts)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_planes_of_16_bit_colour_are_turned_as_8_bit_pictures_are(tmp_path, noise, orientation):
    picture, tag = noise(), [(274, "H", 1, orientation)]
    tifffile.imwrite(tmp_path / "8.tif", picture, extratags=tag)
    planes = np.moveaxis(picture, -1, 0) * np.uint16(9)
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"}
    tifffile.imwrite(tmp_path / "16.tif", planes, extratags=tag, **options)
    assert_array_equal(
        open_image(tmp_path / "16.tif"), open_image(tmp_path / "8.tif") * np.uint16(9)
    )


@pytest.mark.parametrize("side", [9000, 11000, 60000])
def test_a_huge_image_is_refused_by_its_header(tmp_path, side, recwarn):
    (tmp_path / "a.png").write_bytes(png(side, side, 8, 0, []))
    with pytest.raises(UserError, match=r"a\.png: .*limit of 80,000,000 pixels"):
        open_image(tmp_path / "a.png")
    assert not recwarn


def test_a_stack_is_refused_but_a_preview_is_ignored(save, noise):
    picture = noise()
    stack = save("a.tif", picture, save_all=True, append_images=[Image.fromarray(noise())])
    with pytest.raises(UserError, match="stack"):
        open_image(stack)
    previewed = save("b.tif", picture, save_all=True, append_images=[Image.new("L", (2, 2))])
    assert_array_equal(open_image(previewed), picture)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.tif"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_cut_anywhere_is_named_or_read_right(save, name):
    path = save(name)
    whole, picture = path.read_bytes(), open_image(path)
    for length in np.random.default_rng(0).integers(len(whole), size=25):
        path.write_bytes(whole[:length])
        try:
            outcome = open_image(path).tolist()
        except UserError as error:
            outcome = str(error).partition(": ")[0]
        assert outcome in (str(path), picture.tolist())


def test_find_images_keeps_natural_order_and_passes_over_clutter(tmp_path, save, caplog):
    wanted = [save(f"set/{name}") for name in ("2.PNG", "10.jpg", "sub/1.png")]
    for name in ("._2.jpg", ".ipynb_checkpoints/2.png", "__MACOSX/2.png"):
        save(f"set/{name}")
    for name in (".DS_Store", "Thumbs.db", "phone.heic"):
        (tmp_path / "set" / name).touch()
    (tmp_path / "set/sub/circle").symlink_to(tmp_path / "set")
    single = save("single.png")
    assert find_images([single, tmp_path / "set"]) == [single, *wanted]
    assert [message.rpartition(": ")[2] for message in caplog.messages] == ["phone.heic"]


def test_find_images_names_what_is_missing_or_empty(tmp_path):
    with pytest.raises(UserError, match=r"nope.* does not exist"):
        find_images(tmp_path / "nope")
    with pytest.raises(UserError, match="holds no PNG"):
        find_images(tmp_path)
