"""One scan frame of a run: tiles and points in, suggestions and maps out."""

import operator
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semwire.client.acquisition import AdaptiveLoop, Hooks
from semwire.client.arguments import as_array, as_image, as_pair, as_stages
from semwire.client.itinerary import Batch, Itinerary, short_path_order
from semwire.client.session import Session
from semwire.client.terms import DEAD_POINTS, Acquisition, Batching, StopRule
from semwire.client.writer import Writer
from semwire.errors import HealthWarning, InputError, WorkerError
from semwire.maps.mirror import Mirror, Result
from semwire.wire import checks, limits
from semwire.wire.codec import decode_request
from semwire.wire.messages import (
    AUDIT_SHARE,
    EXPIRE_S,
    MAX_DWELL_S,
    SETTLE_S,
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
    Suggestions,
    Timing,
)

_USUAL_BUDGET = 0.03


class Field(Writer):
    def __init__(self, session: Session, start: StartRun, opening: OpenField, identity: str) -> None:
        super().__init__(session, start, opening.field, identity)
        self._opening = opening
        self._mirror = Mirror()
        self._lost_until = session.lost_until
        self._inputs_read: dict[str | None, int] = {}
        self._spent_s = np.zeros(opening.shape, np.float32)
        """Each pixel's dwell so far; infinite where that is not known."""
        self._knows_input = bool(opening.client)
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

    def add_points(self, yx: ArrayLike, counts: ArrayLike, dwell_s: ArrayLike | None = None) -> int:
        """Send (n, 2) positions and their (n, channels) counts or values. Returns the write's number.

        `dwell_s` is one time for all, or one for each. Give it if dwells differ, or if `plan` may return here.
        """
        points = self._checked_points(yx, counts, dwell_s)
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
        answer = self._suggestions(self._suggestion_query(count, audit_share, expire_s, None), timeout_s)
        return answer.yx[short_path_order(answer.yx)] if short_travel else answer.yx.copy()

    def plan(
        self,
        count: int,
        *,
        settle_s: float = SETTLE_S,
        max_dwell_s: float = MAX_DWELL_S,
        short_travel: bool = False,
        audit_share: float = AUDIT_SHARE,
        expire_s: float = EXPIRE_S,
        timeout_s: float | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `suggest`, with a dwell for each position, by what a second of beam time is expected to gain.

        It may return to a pixel until that has had `max_dwell_s` in all. Every visit costs `settle_s` more.
        """
        timing = Timing(float(settle_s), float(max_dwell_s))
        answer = self._suggestions(self._suggestion_query(count, audit_share, expire_s, timing), timeout_s)
        assert answer.dwell_s is not None
        order = short_path_order(answer.yx) if short_travel else np.arange(len(answer.yx))
        return answer.yx[order], answer.dwell_s[order].astype(float)

    def acquire(
        self,
        scan: Callable[[Field], ArrayLike | object] | None,
        measure: Callable[..., ArrayLike],
        *,
        budget: float | int | EllipsisType | None = ...,
        beam_s: float | None = None,
        settle_s: float = SETTLE_S,
        max_dwell_s: float = MAX_DWELL_S,
        time_s: float | None = None,
        target_error: float | None = None,
        batch: int | None = None,
        short_travel: bool = False,
        audit_share: float = AUDIT_SHARE,
        patience_s: float | None = 0.0,
        dead_points: int | None = DEAD_POINTS,
        progress: Callable[[Acquisition], object] | None = None,
        cancel: Callable[[], object] | None = None,
    ) -> Acquisition:
        """Run the adaptive loop until the first stop rule is met; the field stays open.

        `scan(field)` sends the image with `add_tile`, or returns it. `measure(yx)` returns the counts at (n, 2)
        positions; with `beam_s` it is `measure(yx, dwell_s)`. Without `beam_s`, the budget is 3% of the pixels.
        docs/sampling.md explains the rest.
        """
        if isinstance(budget, EllipsisType):
            budget = _USUAL_BUDGET if beam_s is None else None
        timing = None if beam_s is None else Timing(float(settle_s), float(max_dwell_s), float(beam_s))
        stop = StopRule(budget, time_s, target_error, dead_points, None if beam_s is None else lambda _: beam_s, cancel)
        batching = Batching(batch, patience_s, short_travel)
        self._suggestion_query(batch or 1, audit_share, EXPIRE_S, timing)
        with self._session.never_waiting():
            # A function that sends the tiles itself may return anything, such as the number of its last write.
            if scan and (image := as_image("the scan", scan(self))).ndim >= 2:
                self.add_tile((0, 0), image)
        return self.run_loop(measure, stop, batching, timing, audit_share, progress)

    def run_loop(
        self,
        measure: Callable[..., ArrayLike],
        stop: StopRule,
        batching: Batching,
        timing: Timing | None,
        audit_share: float,
        progress: Callable[[Acquisition], object] | None,
    ) -> Acquisition:
        """This is for `acquire` and for blocks, which have their own stop rule."""

        def send(batch: Batch, counts: ArrayLike, unplanned: bool) -> None:
            # Only the loop has these counts, so they are taken before an earlier refusal is raised.
            self._send_points(*self._checked_points(batch.yx, counts, batch.dwell_s if timing else None), unplanned)
            self._session.raise_refusals()

        self._check_writable()
        self._recall_input()
        itinerary = Itinerary(self._opening, self._mask & ~self._excluded, self._spent_s, timing, audit_share)
        hooks = Hooks(measure, send, partial(self._suggestion_query, 1, audit_share, EXPIRE_S, timing), progress)
        done = AdaptiveLoop(self._session, itinerary, hooks, stop, batching, self._spent_s.size).run()
        self._warn_of(done.health, stacklevel=4)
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
        return self._stored(kind, after, partial(self._inputs_read.__setitem__, kind))

    def close(self, timeout_s: float | None = None) -> Result:
        """End this field's input and return its map, without waiting for stages."""
        self.end_input(timeout_s)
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

    def _checked_points(
        self, yx: ArrayLike, counts: ArrayLike, dwell_s: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        yx, counts = checks.check_points(self._start, self._opening, as_array("yx", yx), as_array("counts", counts))
        if dwell_s is None:
            return yx, counts, None
        dwell_s = as_array("dwell_s", dwell_s)
        return yx, counts, checks.check_dwells(np.full(len(yx), dwell_s) if dwell_s.ndim == 0 else dwell_s, len(yx))

    def _send_points(
        self, yx: np.ndarray, data: np.ndarray, dwell_s: np.ndarray | None, unplanned: bool = False
    ) -> int:
        step = limits.PART_BYTES // (8 + data.shape[1] * data.itemsize)
        parts = [
            {
                "yx": yx[row : row + step],
                "data": data[row : row + step],
                "more_points": max(0, len(yx) - row - step),
                "dwell_s": None if dwell_s is None else dwell_s[row : row + step],
                "unplanned": unplanned,
            }
            for row in range(0, len(yx), step)
        ]
        seq = self._write(AddPoints, parts)
        self._note_spent(yx, dwell_s)
        return seq

    def _note_spent(self, yx: np.ndarray, dwell_s: np.ndarray | None) -> None:
        if dwell_s is None:
            self._spent_s[yx[:, 0], yx[:, 1]] = np.inf
        else:
            np.add.at(self._spent_s, (yx[:, 0], yx[:, 1]), dwell_s)

    def _recall_input(self) -> None:
        """A handle on a field that another program began must not spend again what that one did."""
        if self._knows_input:
            return
        self._spent_s[:] = 0
        for write in self._stored(None, 0):
            if isinstance(write, AddPoints):
                self._note_spent(checks.check_positions(self._opening, write.yx), write.dwell_s)
            elif isinstance(write, SetMask | ExcludePixels):
                mask = checks.unpacked_mask(write.bits, self.shape)
                if isinstance(write, SetMask):
                    self._mask = mask
                else:
                    self._excluded[mask] = not write.undo
        self._knows_input = True

    def _stored(self, kind: str | None, after: int, note_page: Callable[[int], object] = int) -> Iterator[FieldWrite]:
        while True:
            page = self._session.ask(self._query(GetInputs, after, kind), f"the input of field {self.name}")
            if not len(page.sizes):
                return
            for frame in np.split(page.frames, page.sizes.cumsum()[:-1]):
                write = decode_request(zlib.decompress(frame.data))
                assert isinstance(write, FieldWrite)
                yield write
            after = page.last
            note_page(after)

    def _suggestions(self, query: Suggest, timeout_s: float | None) -> Suggestions:
        answer = self._session.ask(query, f"suggestions for {self.name}", timeout_s)
        self._warn_of(answer.health, stacklevel=4)
        return answer

    def _result(self, refined: bool, timeout_s: float | None) -> Result:
        if self._lost_until != self._session.lost_until:  # the worker may give a revision that we hold once more
            self._lost_until = self._session.lost_until
            self._mirror = Mirror()
        query = self._query(GetResult, self._mirror.revision, refined)
        result = self._mirror.apply(self._session.ask(query, f"the map of field {self.name}", timeout_s))
        self._warn_of(result.health, stacklevel=4)
        return result

    def _suggestion_query(self, count: int, audit_share: float, expire_s: float, timing: Timing | None) -> Suggest:
        query = self._query(Suggest, operator.index(count), float(audit_share), float(expire_s))
        query = replace(query, timing=timing)
        checks.check_suggest(query)
        return query
