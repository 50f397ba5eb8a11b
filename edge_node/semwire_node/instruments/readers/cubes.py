"""Values at every pixel, from arrays in memory or from files that are read a band of rows at a time."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

_BAND_VALUES = 1 << 22
_KEPT_BYTES = 200 << 20
# A request that touches more bands than this is one of many that will come back to each.
_FEW_BANDS = 3

ReadRows = Callable[[int, int], np.ndarray]
"""From a top row and a bottom one, to the (pixels, channels) values between them."""
ReadPixels = Callable[[np.ndarray], np.ndarray]


class Cube:
    """A cube gives the values at any pixels.

    Where single pixels cannot be read, bands that scattered points fall in are kept sparse, up to a limit. At usual
    doses that is a small part of their size.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, read_rows: ReadRows, read_pixels: ReadPixels | None = None
    ) -> None:
        """`shape` is (h, w, channels)."""
        self.shape = int(shape[0]), int(shape[1])
        self.depth = int(shape[2])
        self.dtype = np.dtype(dtype).newbyteorder("=")
        self.read_rows = read_rows
        self._read_pixels = read_pixels
        self._band_rows = max(1, _BAND_VALUES // max(self.shape[1] * self.depth, 1))
        self._kept: dict[int, sparse.csr_array] = {}
        self._kept_bytes = 0
        self._latest: tuple[int, np.ndarray] | None = None

    @classmethod
    def of(cls, array: Any) -> Cube:
        """From (h, w, channels) values, in memory or lazy."""

        def read_rows(top: int, bottom: int) -> np.ndarray:
            return np.asarray(array[top:bottom]).reshape(-1, array.shape[2])

        def read_pixels(pixels: np.ndarray) -> np.ndarray:
            return array[np.divmod(pixels, array.shape[1])]

        return cls(array.shape, array.dtype, read_rows, read_pixels if isinstance(array, np.ndarray) else None)

    @classmethod
    def of_rows(cls, table: Any, shape: tuple[int, int]) -> Cube:
        """From a row of values for each pixel, sparse or lazy."""
        whole = *shape, table.shape[1]
        width = shape[1]
        if sparse.issparse(table):
            return cls(
                whole,
                table.dtype,
                lambda top, bottom: table[top * width : bottom * width].toarray(),
                lambda pixels: table[pixels].toarray(),
            )
        return cls(whole, table.dtype, lambda top, bottom: table[top * width : bottom * width])

    @classmethod
    def of_stream(cls, file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Cube:
        """From a stream that holds spectrum after spectrum, and stays open."""
        row_bytes = math.prod(shape[1:]) * dtype.itemsize

        def read_rows(top: int, bottom: int) -> np.ndarray:
            file.seek(offset + top * row_bytes)
            return np.frombuffer(file.read((bottom - top) * row_bytes), dtype).reshape(-1, shape[2])

        return cls(shape, dtype, read_rows)

    @classmethod
    def of_file(cls, path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype, by_image: bool = False) -> Cube:
        """A memory map would count the whole file as in use, and crash on one that shrinks."""
        height, width, depth = map(int, shape)

        def read_runs(starts: np.ndarray, length: int) -> np.ndarray:
            runs = np.empty((len(starts), length), dtype)
            with path.open("rb", buffering=0) as file:
                for start, run in zip(starts.tolist(), runs.view(np.uint8), strict=True):
                    file.seek(offset + start * dtype.itemsize)
                    if file.readinto(run) < len(run):
                        raise OSError(f"{path} became shorter while it was read")
            return runs

        def read_rows(top: int, bottom: int) -> np.ndarray:
            if by_image:
                return read_runs((np.arange(depth) * height + top) * width, (bottom - top) * width).T.copy()
            return read_runs(np.array([top * width * depth]), (bottom - top) * width * depth).reshape(-1, depth)

        return cls(shape, dtype, read_rows, None if by_image else lambda pixels: read_runs(pixels * depth, depth))

    def converted(self, convert: Callable[[np.ndarray], np.ndarray], dtype: np.dtype) -> Cube:
        """`convert` takes and gives (pixels, channels) values."""
        read_pixels = self._read_pixels
        return Cube(
            (*self.shape, self.depth),
            dtype,
            lambda top, bottom: convert(self.read_rows(top, bottom)),
            read_pixels and (lambda pixels: convert(read_pixels(pixels))),
        )

    def __call__(self, yx: np.ndarray, rng: object = None) -> np.ndarray:
        width = self.shape[1]
        pixels = yx[:, 0].astype(np.int64) * width + yx[:, 1]
        if self._read_pixels:
            return self._read_pixels(pixels).astype(self.dtype, copy=False)
        values = np.empty((len(yx), self.depth), self.dtype)
        bands, places = np.divmod(pixels, self._band_rows * width)
        touched = np.unique(bands).tolist()
        for band in touched:
            is_in_band = bands == band
            if band in self._kept:
                values[is_in_band] = self._kept[band][places[is_in_band]].toarray()
                continue
            dense = self._band(band)
            values[is_in_band] = dense[places[is_in_band]]
            if len(touched) > _FEW_BANDS and len(yx) < len(dense) and self._kept_bytes < _KEPT_BYTES:
                kept = self._kept[band] = _sparse(dense)
                self._kept_bytes += kept.data.nbytes + kept.indices.nbytes
        return values

    def bands(self) -> Iterator[np.ndarray]:
        return map(self._band, range(-(-self.shape[0] // self._band_rows)))

    @cached_property
    def totals(self) -> np.ndarray:
        return np.concatenate([band.sum(axis=1, dtype=float) for band in self.bands()]).reshape(self.shape)

    def _band(self, band: int) -> np.ndarray:
        if self._latest is None or self._latest[0] != band:
            rows = self.read_rows(band * self._band_rows, min((band + 1) * self._band_rows, self.shape[0]))
            self._latest = band, rows.astype(self.dtype, copy=False)
        return self._latest[1]


def _sparse(dense: np.ndarray) -> sparse.csr_array:
    """Several times faster than SciPy's own conversion, which goes through pairs of coordinates."""
    filled = np.flatnonzero(dense != 0).astype(np.int32)
    starts = np.searchsorted(filled, np.arange(len(dense) + 1, dtype=np.int32) * dense.shape[1])
    return sparse.csr_array((dense.ravel()[filled], filled % dense.shape[1], starts.astype(np.int32)), dense.shape)
