"""Turns a picture file into the pixels that a viewer shows, at a model's size."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lingvo_lite.common.errors import UserError
from lingvo_lite.data.files.listing import UnreadableError

SUFFIXES = (
    ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp",
)  # fmt: skip
# The content decides among these. Pillow's other readers stay unused, as one runs Ghostscript.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


def read(path: Path, size: tuple[int, int], grayscale: bool) -> np.ndarray:
    """Returns uint8 pixels of shape `[height, width, 1 or 3]`, from the file's first frame.

    Raises:
        UnreadableError: If the file is damaged, is no picture, or has too many pixels.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of flaws in tags that we do not use.
            with Image.open(path, formats=_FORMATS) as stored:
                upright = ImageOps.exif_transpose(stored)
            picture = _opaque(_eight_bits(upright))
    except Image.UnidentifiedImageError:
        raise UnreadableError(path, "not a picture in a known format") from None
    except Exception as error:  # A damaged file fails in the way of whichever decoder reads it.
        raise UnreadableError(path, str(getattr(error, "strerror", None) or error)) from None
    picture = picture.convert("L") if grayscale else picture
    return np.atleast_3d(np.asarray(picture.resize(size[::-1], Image.Resampling.BILINEAR)))


def _eight_bits(picture: Image.Image) -> Image.Image:
    """Scales deeper gray values, which Pillow's own conversion would clip at 255."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    values, white = np.asarray(picture), 1 if picture.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise UserError(f"its values lie outside 0 to {white}, so white is unknown")
    return Image.fromarray(np.round(values * (255 / white)).astype(np.uint8))


def _opaque(picture: Image.Image) -> Image.Image:
    """Returns RGB with white behind the transparent parts, whose stored colour is arbitrary."""
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")
