"""Counts at every pixel, from arrays in memory or on disk, and the image that goes with them."""

from typing import Any

import numpy as np
from scipy import sparse
from skimage.transform import resize_local_mean

from semwire.wire.checks import check_channels
from semwire.wire.messages import Channels
from semwire_node.instruments.specimen import Specimen

_BAND_VALUES = 1 << 23


class Cube:
    """`source[a:b]` gives (h, w, channels) rows, or rows of pixels laid end to end if it has two axes.

    An array or memory map is indexed as it is. A chunked file is read a band at a time, when a point first
    falls in that band, and kept sparse: at usual doses that is a small part of its full size.
    """

    def __init__(self, source: Any, shape: tuple[int, int]) -> None:
        self._source = source
        self.shape = shape
        self._channels = source.shape[-1]
        self._band_rows = max(1, _BAND_VALUES // (shape[1] * self._channels))
        self._bands: dict[int, sparse.csr_array] = {}

    def __call__(self, yx: np.ndarray, rng: object = None) -> np.ndarray:
        if isinstance(self._source, np.ndarray):
            return self._source[yx[:, 0], yx[:, 1]]
        counts = np.empty((len(yx), self._channels), self._source.dtype)
        bands, rows = np.divmod(yx[:, 0], self._band_rows)
        for band in np.unique(bands).tolist():
            if band not in self._bands:
                self._bands[band] = _sparse(self._read(band))
            counts[bands == band] = self._bands[band][(rows * self.shape[1] + yx[:, 1])[bands == band]].toarray()
        return counts

    def totals(self) -> np.ndarray:
        bands = range(-(-self.shape[0] // self._band_rows))
        return np.concatenate([self._read(band).sum(axis=1, dtype=float) for band in bands]).reshape(self.shape)

    def _read(self, band: int) -> np.ndarray:
        rows = self._band_rows * (self.shape[1] if self._source.ndim == 2 else 1)
        return np.asarray(self._source[band * rows : (band + 1) * rows]).reshape(-1, self._channels)


def _sparse(dense: np.ndarray) -> sparse.csr_array:
    """Several times faster than SciPy's own conversion, which goes through pairs of coordinates."""
    filled = np.flatnonzero(dense != 0).astype(np.int32)
    starts = np.searchsorted(filled, np.arange(len(dense) + 1, dtype=np.int32) * dense.shape[1])
    return sparse.csr_array((dense.ravel()[filled], filled % dense.shape[1], starts.astype(np.int32)), dense.shape)


def wire_image(image: np.ndarray) -> np.ndarray:
    """In a type that a worker takes."""
    return image.astype(image.dtype.name if image.dtype.name in ("uint8", "uint16") else np.float32, copy=False)


def cube_specimen(
    name: str,
    cube: Cube,
    channels: Channels,
    image: np.ndarray | None,
    pixel_um: float | None,
    beam_kv: float | None,
    notes: list[str],
) -> Specimen:
    """`image` covers the same area as the cube, at any resolution; without one, the total counts stand in."""
    check_channels(channels)
    if image is not None and abs(image.shape[0] * cube.shape[1] / (image.shape[1] * cube.shape[0]) - 1) > 0.03:
        notes.append(f"the image is {image.shape[:2]}, which is not the shape of the map; it is not used")
        image = None
    if image is None:
        image = cube.totals()
        if cube.shape != (1, 1):
            notes.append("there is no image of the mapped area; total counts stand in for it")
    elif image.shape[:2] != cube.shape:
        notes.append(f"the image was resampled from {image.shape[0]} x {image.shape[1]} to the spectra's grid")
        resized = resize_local_mean(image, cube.shape, preserve_range=True, channel_axis=2 if image.ndim == 3 else None)
        image = np.round(resized).astype(image.dtype) if image.dtype.kind == "u" else resized
    return Specimen(name, wire_image(image), channels, cube, pixel_um or 0.0, beam_kv or None, notes=tuple(notes))
