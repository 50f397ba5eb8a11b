"""One scan frame of a run: tiles and points in, suggestions and maps out."""

import operator
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semwire import checks, limits
from semwire.acquisition import Acquisition, StopRule, acquire, short_path
from semwire.arguments import as_array, as_pair, as_stages
from semwire.codec import decode_request
from semwire.errors import InputError, WorkerError
from semwire.messages import (
    AUDIT_SHARE,
    EXPIRE_S,
    AddPoints,
    AddTile,
    FieldWrite,
    GetInputs,
    GetResult,
    OpenField,
    Refine,
    SetMask,
    StartRun,
    Suggest,
)
from semwire.mirror import Mirror, Result
from semwire.session import Session
from semwire.writer import Writer


class Field(Writer):
    def __init__(self, session: Session, start: StartRun, opening: OpenField) -> None:
        super().__init__(session, start, opening.field)
        self._opening = opening
        self._mirror = Mirror()
        self._inputs_read: dict[str | None, int] = {}
        self._measured = np.zeros(opening.shape, bool)
        self._mask: np.ndarray | bool = True
        self.shape = opening.shape

    def add_tile(self, origin: tuple[int, int], image: ArrayLike) -> int:
        """Send (h, w) or (h, w, c) pixels, replacing any sent there before. Returns the write's number."""
        (top, left), image = as_pair("origin", origin), as_array("tile", image)
        checks.check_tile(self._opening, (top, left), image)
        self._check_writable()
        step = max(1, limits.PART_BYTES // image[0].nbytes)
        for row in range(0, len(image), step):
            self._session.write(AddTile(*self._address(), (top + row, left), image[row : row + step]))
        return self._session.seq

    def add_points(self, yx: ArrayLike, counts: ArrayLike) -> int:
        """Send (n, 2) positions and their (n, channels) counts or values. Returns the write's number."""
        yx, data = checks.check_points(self._start, self._opening, as_array("yx", yx), as_array("counts", counts))
        self._check_writable()
        step = limits.PART_BYTES // (8 + data.shape[1] * data.itemsize)
        for row in range(0, len(yx), step):
            self._session.write(AddPoints(*self._address(), yx[row : row + step], data[row : row + step]))
        self._measured[yx[:, 0], yx[:, 1]] = True
        return self._session.seq

    def set_mask(self, mask: ArrayLike) -> int:
        """Suggest points only where this (h, w) mask of the image is true. Returns the write's number."""
        mask = as_array("mask", mask).astype(bool)
        if mask.shape != self.shape:
            raise InputError("bad_shape", f"mask has shape {mask.shape} but field {self.name} has {self.shape}")
        self._check_writable()
        self._session.write(SetMask(*self._address(), np.packbits(mask)))
        self._mask = mask
        return self._session.seq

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
        answer = self._session.ask(self._query(count, audit_share, expire_s), f"suggestions for {self.name}", timeout_s)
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
    ) -> Acquisition:
        """Run the adaptive loop until the first stop rule is met; the field stays open.

        `scan(field)` sends the image with `add_tile`, or returns it. `measure(yx)` returns the counts at
        (n, 2) positions. If the worker keeps the beam waiting for over `patience_s`, the loop goes on with
        a plain grid, and what the worker cannot take yet is spooled to disk.
        """
        stop = StopRule(budget, time_s, target_error)
        self._query(batch, audit_share, EXPIRE_S)
        if batch < 1:
            raise InputError("bad_value", f"batch is {batch}; it must be at least 1")
        self._session.never_wait = True
        try:
            if scan and isinstance(image := scan(self), np.ndarray):
                self.add_tile((0, 0), image)
            free = self._mask & ~self._measured

            def send(yx: np.ndarray, counts: ArrayLike) -> None:
                self.add_points(yx, counts)
                free[yx[:, 0], yx[:, 1]] = False

            query = partial(self._query, audit_share=audit_share, expire_s=EXPIRE_S)
            return acquire(self._session, query, send, measure, free, stop, batch, patience_s, short_travel)
        finally:
            self._session.never_wait = False

    def result(self, timeout_s: float | None = None) -> Result:
        """The map, reflecting everything sent so far and any stages that are under way."""
        return self._result(True, timeout_s)

    def refine(self, stages: Sequence[str | Mapping[str, Any]] | None = None, timeout_s: float | None = None) -> Result:
        """Run stages on the model's map, in place of any earlier ones, and return the result.

        Each is a name, or a dict with `type` and settings. None is the worker's own, and an empty list undoes them.
        """
        self._session.write(Refine(*self._address(), None if stages is None else as_stages(stages)))
        if (result := self.result(timeout_s)).error:
            raise WorkerError("stage_failed", result.error)
        return result

    def inputs(self, only: type[AddTile | AddPoints] | None = None, *, new: bool = False) -> Iterator[FieldWrite]:
        """What the worker has stored of this field, in order; if `new`, only what no earlier call gave."""
        kind = only.__name__ if only else None
        after = self._inputs_read.get(kind, 0) if new else 0
        while True:
            query = GetInputs(next(self._session.link.refs), self._start.run, self.name, after, kind)
            page = self._session.ask(query, f"the input of field {self.name}")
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

    def _result(self, refined: bool, timeout_s: float | None) -> Result:
        query = GetResult(next(self._session.link.refs), self._start.run, self.name, self._mirror.revision, refined)
        return self._mirror.apply(self._session.ask(query, f"the map of field {self.name}", timeout_s))

    def _query(self, count: int, audit_share: float, expire_s: float) -> Suggest:
        ref = next(self._session.link.refs)
        query = Suggest(ref, self._start.run, self.name, operator.index(count), float(audit_share), float(expire_s))
        checks.check_suggest(query)
        return query
