"""A file to what a viewer shows of it: upright, opaque, in 8-bit grey or RGB, and with no metadata."""

import io
import warnings
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageOps, UnidentifiedImageError

from tiertune.data.limits import MAX_PIXELS
from tiertune.data.reasons import Reason, Rejected

_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF")
_DEPTHS = (8, 10, 12, 14, 16)
"""Scanners keep 10 to 14 bits in a 16-bit file, which scaling by 16 bits would leave nearly black."""
_WHITE_IS_ZERO = 0


def read_pixels(file: Path | IO[bytes], label: str) -> Image.Image:
    too_large = Rejected(Reason.LARGE_IMAGE, f"{label} has more than {MAX_PIXELS:,} pixels. Scale it down")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            # A phone's JPEG may carry a preview or a depth map after the photograph.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise Rejected(Reason.UNREADABLE_IMAGE, f"{label} has several pages or frames. Split it")
            return _plain(image)
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        problem = "is no PNG, JPEG, WebP or TIFF that Pillow can read"
    except PermissionError:
        problem = "may not be read"
    except Rejected:
        raise
    except Exception:  # Pillow's decoders raise nearly every kind.
        problem = "is damaged or cut off"
    raise Rejected(Reason.UNREADABLE_IMAGE, f"{label} {problem}")


def as_file(image: Image.Image) -> bytes:
    _plain(image).save(file := io.BytesIO(), "TIFF")
    return file.getvalue()


def _plain(given: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(given)
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
        # Pillow inverts such a TIFF only up to 8 bits.
        if given.getexif().get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
            image = ImageOps.invert(image) if given.format == "TIFF" else image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "L":
        red, *others = (image := image.convert("RGB")).split()
        if not any(ImageChops.difference(red, other).getbbox() for other in others):
            image = red
    return Image.frombytes(image.mode, image.size, image.tobytes())


def _eight_bits(image: Image.Image) -> Image.Image:
    """By the depth that the values fill. Those without one, such as Hounsfield units, go by their range."""
    values = np.asarray(image, np.float32)
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        raise ValueError
    whites = [1] * (image.mode == "F") + [2**depth - 1 for depth in _DEPTHS]
    if low >= 0 and high <= whites[-1]:
        low, high = 0, next(white for white in whites if high <= white)
    return Image.fromarray(np.rint((values - low) * (255 / (high - low or 1))).astype(np.uint8))
