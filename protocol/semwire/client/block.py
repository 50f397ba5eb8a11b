"""Acquiring many fields under one budget. The worker's record is the only state, so any program can go on with it."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from semwire.client.arguments import as_image
from semwire.client.budget import BlockBudget
from semwire.client.field import Field
from semwire.client.instrument import Instrument, Site
from semwire.client.resending import resend, spools_for
from semwire.client.session import Session
from semwire.client.terms import Acquisition, Batching, StopRule
from semwire.errors import InputError
from semwire.wire import checks
from semwire.wire.messages import AddTile, Concern, FieldInfo, OpenField, RunInfo, Suggestions, Timing

# A bright-phase search also maps this much of each grain's host, and spends at most this share of a full map on both.
_HOST_PX = 2
_MOST_OF_FULL_MAP = 0.1
_LEAST_FULL_DWELLS = 10
_ENDS_THE_BLOCK = ("cancelled", "dead_detector")


@dataclass(frozen=True)
class BlockProgress:
    """Counts and times include what earlier programs did of the same block."""

    fields: int
    fields_done: int
    beam_s: float
    points: int
    field: str = ""
    """The one that is being measured, or was last."""
    seconds: float = 0.0
    """Of this call."""
    stopped_by: str = ""
    """Empty while it runs; then `done`, `cancelled` or `dead_detector`."""
    health: tuple[Concern, ...] = ()


@dataclass(frozen=True)
class BlockOptions:
    beam_s: float
    brighter_than: float | None
    audit_share: float
    dead_points: int | None
    batching: Batching
    progress: Callable[[BlockProgress], object] | None
    cancel: Callable[[], object] | None


class _Run(Protocol):
    def info(self) -> RunInfo: ...

    def field(self, name: str | FieldInfo) -> Field: ...

    def open_field(self, name: str, shape: tuple[int, int], origin: tuple[int, int]) -> Field: ...


class Block:
    def __init__(self, session: Session, run: _Run, instrument: Instrument, options: BlockOptions) -> None:
        self._session = session
        self._run = run
        self._instrument = instrument
        self._options = options
        self._timing = Timing(float(instrument.settle_s), float(instrument.max_dwell_s), float(options.beam_s))
        checks.check_timing(self._timing)
        self._started_s = time.perf_counter()
        self._state = BlockProgress(0, 0, 0.0, 0)

    def acquire(self, sites: Sequence[Site]) -> BlockProgress:
        _check_sites(sites)
        with self._session.guard.reserved():
            begun = self._begun(sites)
            waiting = [site for site in sites if site.name not in begun or begun[site.name].state == "open"]
            closed_s = sum(self._beam_s(entry) for entry in begun.values() if entry.state != "open")
            budget = BlockBudget(self._options.beam_s - closed_s, sum(map(_pixels, waiting)))
            self._state = BlockProgress(
                fields=len(sites),
                fields_done=len(sites) - len(waiting),
                beam_s=sum(map(self._beam_s, begun.values())),
                points=sum(entry.points for entry in begun.values()),
            )
            stopped_by = "done"
            for site in waiting:
                is_cancelled = self._options.cancel and self._options.cancel()
                reason = "cancelled" if is_cancelled else self._visit(site, begun.get(site.name), budget)
                if reason in _ENDS_THE_BLOCK:
                    stopped_by = reason
                    break
            self._session.flush()
        return self._report(replace(self._state, stopped_by=stopped_by))

    def _begun(self, sites: Sequence[Site]) -> dict[str, FieldInfo]:
        """What the run has of these sites, once it has all that a crashed program had spooled for them."""
        by_name = {site.name: site for site in sites}
        begun = {entry.name: entry for entry in self._run.info().fields if entry.name in by_name}
        for entry in begun.values():
            site = by_name[entry.name]
            if entry.strip or (entry.shape, entry.origin) != (site.shape, site.origin):
                raise InputError(
                    "field_exists",
                    f"the run's field {entry.name} is {entry.shape} at {entry.origin}, but this block's is "
                    f"{site.shape} at {site.origin}; to start another block, give the run another name",
                )
        spools = spools_for(self._session.spool_dir, {entry.identity for entry in begun.values()})
        spools = [spool for spool in spools if not spool.name.startswith(self._session.client)]
        for spool in spools:
            resend(self._session, spool)
        if spools:
            return self._begun(sites)
        # A field is listed as open until its last map is made, though its input may have ended.
        return {
            name: replace(entry, state=self._run.field(entry).result().state) if entry.state == "open" else entry
            for name, entry in begun.items()
        }

    def _beam_s(self, entry: FieldInfo) -> float:
        return entry.dwell_s + entry.points * self._timing.settle_s

    def _visit(self, site: Site, entry: FieldInfo | None, budget: BlockBudget) -> str:
        """Returns why the field's loop stopped."""
        options = self._options
        pixels = _pixels(site)
        before_s = self._beam_s(entry) if entry else 0.0
        self._instrument.move_to(site)
        field = self._run.field(entry) if entry else self._run.open_field(site.name, site.shape, site.origin)
        most_s = self._prepare(field, is_new=entry is None)
        latest: list[Suggestions | None] = [None]

        def allowance_s(answer: Suggestions | None) -> float:
            latest[0] = answer
            return min(budget.allowance_s(pixels, answer) if most_s is None else most_s, budget.left_s) - before_s

        def with_loop(done: Acquisition) -> BlockProgress:
            state = self._state
            health = state.health + tuple(Concern(each.code, f"field {site.name}: {each}") for each in done.health)
            beam_s = state.beam_s + done.beam_s
            return replace(state, beam_s=beam_s, points=state.points + done.points, field=site.name, health=health)

        done = Acquisition(0, 0, 0.0, "budget", None)
        if most_s is not None:
            most_s = min(most_s, _bright_limit_s(budget, pixels))
        if allowance_s(None) > 0:
            stop = StopRule(None, None, None, options.dead_points, allowance_s, options.cancel)
            timing = replace(self._timing, beam_s=allowance_s(None) + before_s)
            progress = (lambda so_far: self._report(with_loop(so_far))) if options.progress else None
            done = field.run_loop(
                self._instrument.measure, stop, options.batching, timing, options.audit_share, progress
            )
        self._state = with_loop(done)
        if done.stopped_by not in _ENDS_THE_BLOCK:
            # The stage moves on while the worker makes the last map, unless the result must not depend on its speed.
            field.end_input()
            if options.batching.patience_s is None:
                field.result()
            budget.close(pixels, before_s + done.beam_s, latest[0])
            self._state = replace(self._state, fields_done=self._state.fields_done + 1)
            self._report(self._state)
        return done.stopped_by

    def _prepare(self, field: Field, is_new: bool) -> float | None:
        """Scan, unless that was done. In a bright-phase search, returns the beam time that the field is worth."""
        tiles = [] if is_new else [write.image for write in field.inputs(AddTile) if isinstance(write, AddTile)]
        image = np.concatenate(tiles) if sum(map(len, tiles)) == field.shape[0] else None
        with self._session.never_waiting():
            if image is None:
                image = as_image("the scan", self._instrument.scan())
                if image.shape[:2] != field.shape:
                    raise InputError("bad_shape", f"the scan is {image.shape} but site {field.name} is {field.shape}")
                field.add_tile((0, 0), image)
            if self._options.brighter_than is None:
                return None
            mask = _grown(image.reshape(*field.shape, -1)[..., 0] > self._options.brighter_than)
            field.set_mask(mask)
        full_dwells = _MOST_OF_FULL_MAP * int(mask.sum()) + _LEAST_FULL_DWELLS * bool(mask.any())
        return full_dwells * (self._timing.max_dwell_s + self._timing.settle_s)

    def _report(self, state: BlockProgress) -> BlockProgress:
        state = replace(state, seconds=time.perf_counter() - self._started_s)
        if self._options.progress:
            self._options.progress(state)
        return state


def _bright_limit_s(budget: BlockBudget, pixels: int) -> float:
    """Bright grains cluster, so one field may take much more than an even share."""
    return (budget.left_s * budget.even_share_s(pixels)) ** 0.5 if budget.left_s > 0 else 0.0


def _pixels(site: Site) -> int:
    return site.shape[0] * site.shape[1]


def _check_sites(sites: Sequence[Site]) -> None:
    if not sites or not all(isinstance(site, Site) for site in sites):
        raise InputError("bad_value", "fields must be a list of semwire.Site, such as semwire.site_grid() gives")
    name, count = Counter(site.name for site in sites).most_common(1)[0]
    if count > 1:
        raise InputError("bad_name", f"{count} of the block's fields are named {name}; give each its own name")
    for site in sites:
        checks.check_field(OpenField("", 0, "", site.name, site.shape, site.origin))


def _grown(mask: np.ndarray) -> np.ndarray:
    for _ in range(_HOST_PX):
        padded = np.pad(mask, 1)
        mask = mask | padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
    return mask
