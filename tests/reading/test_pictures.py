import numpy as np
import pytest
from PIL import Image

from lingvo_lite.data.files import pictures
from lingvo_lite.data.files.listing import UnreadableError

# Six patches of colour, so that every turn and mirror image differs.
PATCHES = np.uint8([[[250, 0, 0], [0, 250, 0], [0, 0, 250]], [[0] * 3, [250] * 3, [250, 250, 0]]])
PIXELS = PATCHES.repeat(16, 0).repeat(16, 1)

# How a camera stores the upright scene, for each value of the EXIF tag Orientation.
STORED = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


def patches(path):
    return pictures.read(path, PIXELS.shape[:2], False)[8::16, 8::16].astype(int)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_picture_is_turned_upright(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(STORED[orientation]).save(tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_allclose(patches(tmp_path / f"a.{suffix}"), PATCHES, atol=8)


@pytest.mark.parametrize(
    "case", ["P.png", "P.bmp", "P.gif", "P.tif", "CMYK.jpg", "CMYK.tif", "RGBA.webp", "RGB.ppm"]
)
def test_colours_do_not_depend_on_how_they_are_stored(tmp_path, case):
    mode = case.split(".")[0]
    Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / case)
    np.testing.assert_allclose(patches(tmp_path / case), PATCHES, atol=8)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_white_shows_through_transparency(tmp_path, suffix):
    red = np.uint8([[[255, 0, 0, 255], [255, 0, 0, 102], [255, 0, 0, 0]]])
    Image.fromarray(red).save(tmp_path / f"a.{suffix}", lossless=True)
    got = pictures.read(tmp_path / f"a.{suffix}", (1, 3), False)
    assert got.tolist() == [[[255, 0, 0], [255, 153, 153], [255, 255, 255]]]


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_palette_may_have_a_transparent_entry(tmp_path, suffix):
    picture = Image.fromarray(np.uint8([[0, 1]]))
    picture.putpalette([0, 0, 0, 0, 0, 200])
    picture.save(tmp_path / f"a.{suffix}", transparency=0)
    got = pictures.read(tmp_path / f"a.{suffix}", (1, 2), False)
    assert got.tolist() == [[[255, 255, 255], [0, 0, 200]]]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", np.uint16([[0, 13107, 65535]])),
        ("a.tif", np.uint16([[0, 13107, 65535]])),
        ("a.tif", np.float32([[0, 0.2, 1]])),
    ],
)
def test_deep_gray_is_scaled_and_not_clipped(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    assert pictures.read(tmp_path / name, (1, 3), True).tolist() == [[[0], [51], [255]]]


def test_the_content_decides_the_format(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", "WEBP", lossless=True)
    assert (patches(tmp_path / "a.jpg") == PATCHES).all()


def test_an_unusable_file_is_named_with_the_cause(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "cut.bmp")
    (tmp_path / "cut.bmp").write_bytes((tmp_path / "cut.bmp").read_bytes()[:500])
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    (tmp_path / "huge.pgm").write_text("P5 90000 90000 255\n")
    Image.fromarray(np.float32([[-3, 700]])).save(tmp_path / "depth.tif")
    causes = {
        "cut.bmp": "truncated",
        "page.jpg": "not a picture",
        "huge.pgm": "exceeds limit",
        "depth.tif": "white is unknown",
    }
    for name, cause in causes.items():
        with pytest.raises(UnreadableError, match=f"{name}.*{cause}"):
            pictures.read(tmp_path / name, (4, 4), False)
