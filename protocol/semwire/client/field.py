"""One scan frame of a run: tiles and points in, suggestions and maps out."""

import operator
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semwire.client.acquisition import DEAD_POINTS, Acquisition, StopRule, acquire, short_path
from semwire.client.arguments import as_array, as_image, as_pair, as_stages
from semwire.client.session import Session
from semwire.client.writer import Writer
from semwire.errors import HealthWarning, InputError, WorkerError
from semwire.maps.mirror import Mirror, Result
from semwire.wire import checks, limits
from semwire.wire.codec import decode_request
from semwire.wire.messages import (
    AUDIT_SHARE,
    EXPIRE_S,
    AddPoints,
    AddTile,
    Concern,
    ExcludePixels,
    FieldWrite,
    GetInputs,
    GetResult,
    OpenField,
    Refine,
    SetMask,
    StartRun,
    Suggest,
)


class Field(Writer):
    def __init__(self, session: Session, start: StartRun, opening: OpenField, identity: str) -> None:
        super().__init__(session, start, opening.field, identity)
        self._opening = opening
        self._mirror = Mirror()
        self._lost_until = session.lost_until
        self._inputs_read: dict[str | None, int] = {}
        self._measured = np.zeros(opening.shape, bool)
        self._mask: np.ndarray | bool = True
        self._excluded = np.zeros(opening.shape, bool)
        self.shape = opening.shape

    def add_tile(self, origin: tuple[int, int], image: ArrayLike) -> int:
        """Send (h, w) or (h, w, c) pixels, replacing any sent there before. Returns the write's number."""
        top, left = as_pair("origin", origin)
        image = as_image("tile", image)
        checks.check_tile(self._opening, (top, left), image)
        self._check_writable()
        step = max(1, limits.PART_BYTES // image[0].nbytes)
        parts = [{"origin": (top + row, left), "image": image[row : row + step]} for row in range(0, len(image), step)]
        return self._write(AddTile, parts)

    def add_points(self, yx: ArrayLike, counts: ArrayLike) -> int:
        """Send (n, 2) positions and their (n, channels) counts or values. Returns the write's number."""
        points = self._checked_points(yx, counts)
        self._check_writable()
        return self._send_points(*points)

    def set_mask(self, mask: ArrayLike) -> int:
        """Suggest points only where this (h, w) mask of the image is true. Returns the write's number."""
        mask = self._checked_mask(mask)
        self._check_writable()
        seq = self._write(SetMask, [{"bits": np.packbits(mask)}])
        self._mask = mask
        return seq

    def exclude(self, mask: ArrayLike, *, undo: bool = False) -> int:
        """Say that the image's pixels under this (h, w) mask are no specimen. Returns the write's number.

        They get the label -1, are never suggested and are in no table. Calls add up, and `undo` takes pixels back.
        """
        mask = self._checked_mask(mask)
        self._check_writable()
        seq = self._write(ExcludePixels, [{"bits": np.packbits(mask), "undo": bool(undo)}])
        self._excluded[mask] = not undo
        return seq

    def suggest(
        self,
        count: int,
        *,
        short_travel: bool = False,
        audit_share: float = AUDIT_SHARE,
        expire_s: float = EXPIRE_S,
        timeout_s: float | None = None,
    ) -> np.ndarray:
        """(count, 2) beam positions, best first or in an order of short travel; fewer if no more are free.

        None is suggested again unless it has gone unmeasured for `expire_s`.
        """
        query = self._suggestion_query(count, audit_share, expire_s)
        answer = self._session.ask(query, f"suggestions for {self.name}", timeout_s)
        self._warn_of(answer.health, stacklevel=3)
        return short_path(answer.yx.copy()) if short_travel else answer.yx.copy()

    def acquire(
        self,
        scan: Callable[["Field"], ArrayLike | object] | None,
        measure: Callable[[np.ndarray], ArrayLike],
        *,
        budget: float | int | None = 0.03,
        time_s: float | None = None,
        target_error: float | None = None,
        batch: int = 50,
        short_travel: bool = False,
        audit_share: float = AUDIT_SHARE,
        patience_s: float = 0.02,
        dead_points: int | None = DEAD_POINTS,
    ) -> Acquisition:
        """Run the adaptive loop until the first stop rule is met; the field stays open.

        `scan(field)` sends the image with `add_tile`, or returns it. `measure(yx)` returns the counts at
        (n, 2) positions. If the worker keeps the beam waiting for over `patience_s`, the loop goes on with
        a plain grid, and what the worker cannot take yet is spooled to disk. It gives up after `dead_points`
        empty spectra in a row.
        """
        stop = StopRule(budget, time_s, target_error, dead_points)
        self._suggestion_query(batch, audit_share, EXPIRE_S)
        if batch < 1:
            raise InputError("bad_value", f"batch is {batch}; it must be at least 1")
        with self._session.never_waiting():
            # A function that sends the tiles itself may return anything, such as the number of its last write.
            if scan and (image := as_image("the scan", scan(self))).ndim >= 2:
                self.add_tile((0, 0), image)
            free = self._mask & ~self._excluded & ~self._measured

            def send(yx: np.ndarray, counts: ArrayLike) -> None:
                # Only the loop has these counts, so they are taken before an earlier refusal is raised.
                self._send_points(*self._checked_points(yx, counts))
                free[yx[:, 0], yx[:, 1]] = False
                self._session.raise_refusals()

            query = partial(self._suggestion_query, audit_share=audit_share, expire_s=EXPIRE_S)
            done = acquire(self._session, query, send, measure, free, stop, batch, patience_s, short_travel)
        self._warn_of(done.health, stacklevel=3)
        return done

    def result(self, timeout_s: float | None = None) -> Result:
        """The map, reflecting everything sent so far and any stages that are under way."""
        return self._result(True, timeout_s)

    def refine(self, stages: Sequence[str | Mapping[str, Any]] | None = None, timeout_s: float | None = None) -> Result:
        """Run stages on the model's map, in place of any earlier ones, and return the result.

        Each is a name, or a dict with `type` and settings. None is the worker's own, and an empty list undoes them.
        """
        self._write(Refine, [{"stages": None if stages is None else as_stages(stages)}])
        if (result := self.result(timeout_s)).error:
            raise WorkerError("stage_failed", result.error)
        return result

    def inputs(self, only: type[AddTile | AddPoints] | None = None, *, new: bool = False) -> Iterator[FieldWrite]:
        """What the worker has stored of this field, in order; if `new`, only what no earlier call gave."""
        kind = only.__name__ if only else None
        after = self._inputs_read.get(kind, 0) if new else 0
        while True:
            page = self._session.ask(self._query(GetInputs, after, kind), f"the input of field {self.name}")
            if not len(page.sizes):
                return
            for frame in np.split(page.frames, page.sizes.cumsum()[:-1]):
                write = decode_request(zlib.decompress(frame.data))
                assert isinstance(write, FieldWrite)
                yield write
            after = self._inputs_read[kind] = page.last

    def close(self, timeout_s: float | None = None) -> Result:
        """End this field's input and return its map, without waiting for stages."""
        self._end_input(timeout_s)
        return self._result(False, timeout_s)

    def _warn_of(self, health: Sequence[Concern], stacklevel: int) -> None:
        for concern in health:
            if (self.identity, concern.code) not in self._session.warned:
                self._session.warned.add((self.identity, concern.code))
                warning = HealthWarning(concern.code, f"field {self.name}: {concern.message}")
                warnings.warn(warning, stacklevel=stacklevel)

    def _checked_mask(self, mask: ArrayLike) -> np.ndarray:
        mask = as_array("mask", mask).astype(bool)
        if mask.shape != self.shape:
            raise InputError("bad_shape", f"mask has shape {mask.shape} but field {self.name} has {self.shape}")
        return mask

    def _checked_points(self, yx: ArrayLike, counts: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        return checks.check_points(self._start, self._opening, as_array("yx", yx), as_array("counts", counts))

    def _send_points(self, yx: np.ndarray, data: np.ndarray) -> int:
        step = limits.PART_BYTES // (8 + data.shape[1] * data.itemsize)
        parts = [
            {"yx": yx[row : row + step], "data": data[row : row + step], "more_points": max(0, len(yx) - row - step)}
            for row in range(0, len(yx), step)
        ]
        seq = self._write(AddPoints, parts)
        self._measured[yx[:, 0], yx[:, 1]] = True
        return seq

    def _result(self, refined: bool, timeout_s: float | None) -> Result:
        if self._lost_until != self._session.lost_until:  # the worker may give a revision that we hold once more
            self._lost_until = self._session.lost_until
            self._mirror = Mirror()
        query = self._query(GetResult, self._mirror.revision, refined)
        result = self._mirror.apply(self._session.ask(query, f"the map of field {self.name}", timeout_s))
        self._warn_of(result.health, stacklevel=4)
        return result

    def _suggestion_query(self, count: int, audit_share: float, expire_s: float) -> Suggest:
        query = self._query(Suggest, operator.index(count), float(audit_share), float(expire_s))
        checks.check_suggest(query)
        return query
