"""Small synthetic images, as bytes in any format."""

import base64
import io

import numpy as np
from PIL import Image


def picture(seed, size=(24, 16)):
    """Blocks of colour, which no turn or mirror image equals."""
    blocks = np.random.default_rng(seed).integers(0, 256, (2, 3, 3), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png(seed):
    return saved(picture(seed))


def encoded(seed):
    return base64.b64encode(png(seed)).decode()


def data_uri(seed):
    return f"data:image/png;base64,{encoded(seed)}"
