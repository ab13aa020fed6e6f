"""Pictures inside the page: centres that are images, and the labels of a raster."""

import base64
import io
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import zarr
from PIL import Image

# Pixels along a side.
_CENTRE_SIDE, _RASTER_SIDE = 64, 1200
# Grey, RGB and RGBA.
_CHANNELS = (1, 3, 4)
# Okabe and Ito's colours for the first labels, with a grey for their black.
_FIRST_COLOURS = np.frombuffer(
    bytes.fromhex("0072b2 e69f00 009e73 cc79a7 56b4e9 d55e00 f0e442 777777"), np.uint8
).reshape(-1, 3)
# A step for each of hue, saturation and brightness, which keeps any run of labels far apart.
_STEPS = np.array([0.618034, 0.754878, 0.569840])
_LEAST_COLOUR = np.array([0, 0.4, 0.6])


def data_url(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


class CentrePictures:
    """On one scale from black to white, so that they can be compared."""

    def __init__(self, centers: np.ndarray, shape: Sequence[int]) -> None:
        shown = ",".join(map(str, shape))
        if prod(shape) != centers.shape[1]:
            raise ValueError(
                f"image_shape {shown} makes {prod(shape):,} values, "
                f"but a row has {centers.shape[1]:,}"
            )
        images = centers.reshape(-1, *shape) if len(shape) == 3 else centers.reshape(-1, *shape, 1)
        if images.shape[-1] not in _CHANNELS:
            images = np.moveaxis(images, 1, -1)
        if images.shape[-1] not in _CHANNELS:
            raise ValueError(f"image_shape {shown} needs 1, 3 or 4 channels, first or last")
        self._images, self._range = images, (centers.min(), centers.max())

    def of(self, cluster: int) -> str:
        pixels = np.interp(self._images[cluster], self._range, (0, 255)).round().astype(np.uint8)
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        picture.thumbnail((_CENTRE_SIDE, _CENTRE_SIDE))
        return data_url(picture)


def label_colours(k: int) -> np.ndarray:
    """RGBA for each label, and last a clear one for -1."""
    shares = (0.6 + np.arange(k)[:, None] * _STEPS) % 1
    hsv = (255 * (_LEAST_COLOUR + shares * (1 - _LEAST_COLOUR))).astype(np.uint8)
    colours = np.asarray(Image.frombytes("HSV", (k, 1), hsv.tobytes()).convert("RGBA"))[0]
    colours = np.pad(colours, ((0, 1), (0, 0)))
    colours[: min(k, len(_FIRST_COLOURS)), :3] = _FIRST_COLOURS[:k]
    return colours


def label_map(group: zarr.Group, colours: np.ndarray) -> dict[str, Any]:
    """The labels along their two longest dimensions, at the first place in any others."""
    labels: Any = group["labels"]
    names = labels.metadata.dimension_names
    down, across = sorted(np.argsort(np.negative(labels.shape), kind="stable")[:2])
    step = -(-max(labels.shape) // _RASTER_SIDE)
    where = [slice(None, None, step) if i in (down, across) else 0 for i in range(labels.ndim)]
    plane = labels[tuple(where)]
    latitudes: Any = group.get(names[down]) if names[down].lower().startswith("lat") else None
    if latitudes is not None and latitudes[0] < latitudes[-1]:
        plane = plane[::-1]  # North is up.
    return {
        "picture": data_url(Image.fromarray(colours[plane])),
        "aspect": plane.shape[0] / plane.shape[1],
        "step": step,
        "down": names[down],
        "across": names[across],
        "others": [name for i, name in enumerate(names) if i not in (down, across)],
    }
