"""A local copy of one field's map, kept current by the worker's changes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from semwire.errors import ProtocolError
from semwire.maps.defects import Defect, read_defects
from semwire.maps.pictures import as_html
from semwire.wire.limits import BLOCK
from semwire.wire.messages import Change, Check, Concern, Estimate, Phase, Registration


class Region(NamedTuple):
    """Rows and columns of a map; it can index one: `labels[region]`."""

    rows: slice
    columns: slice


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A field's whole map at one revision. Its arrays are its own: later changes leave them alone."""

    run: str
    field: str
    revision: int
    state: str
    """`open`, `closed`, `deleted` or `failed`; `error` says why it failed."""
    labels: np.ndarray
    """(h, w) int16 keys of `classes`; -1 means no evidence, or no specimen."""
    measured: np.ndarray
    """(h, w) bool, true where a point was measured and false where the label is inferred."""
    classes: dict[int, Phase]
    region: Region
    """Bounds what differs from the previous result of this field."""
    points: int
    """How many point measurements the map reflects, repeats included."""
    tiles: int
    reflects: dict[str, int]
    """For each client that wrote to the field, its last write that the map reflects."""
    origin: tuple[int, int]
    pixel_um: float | None
    """None if the scale is not known."""
    offset: tuple[int, int]
    """The shift of `registration` at the field's centre."""
    estimate: Estimate | None
    """None until 20 audit points from `suggest` have been measured, and while a concern makes it meaningless."""
    audits: tuple[tuple[int, int, int], ...]
    """What the map said, what the spectrum said, and how often, at points drawn from `audited_pixels` pixels."""
    audited_pixels: int
    error: str | None
    _confidence: np.ndarray
    stages: tuple[str, ...] = ()
    """Those whose result this is. They give the next three, which are read-only."""
    regions: np.ndarray | None = None
    """(h, w) numbers of grains or objects, from 1 on; 0 is neither."""
    defects: tuple[Defect, ...] = ()
    diagram: np.ndarray | None = None
    """(n, 2) levels at which the regions' peaks are born and die, the longest-lived first."""
    refining: bool = False
    """Whether stages are under way, so that another revision will follow."""
    identity: str = ""
    """Another field that has had the same name has another."""
    health: tuple[Concern, ...] = ()
    """Empty when all is well."""
    registration: Registration = Registration()  # noqa: RUF009
    """From the position that a point was reported at, to its pixel in the image and this map."""
    dwell_s: float = 0.0
    """The sum over the points that came with one."""
    checks: tuple[Check, ...] = ()
    """How the map errs, by a sample of its points. Tables are corrected by them."""

    @cached_property
    def confidence(self) -> np.ndarray:
        """(h, w) float32 probability of each label, in steps of 1/255."""
        return self._confidence / np.float32(255)

    def _repr_html_(self) -> str:
        return as_html(repr(self).strip("<>"), self.labels, self.classes)

    def __repr__(self) -> str:
        height, width = self.labels.shape
        return (
            f"<Result {self.run}/{self.field} revision {self.revision}, {self.state}: {height} x {width}, "
            f"{self.points} points, {len(self.classes)} classes"
            f"{''.join(f'; {concern.code}' for concern in self.health)}>"
        )


class BlockMap:
    """The planes of a map, padded to whole blocks. The worker and the mirror both keep one."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape
        self.grid = (-(-shape[0] // BLOCK), -(-shape[1] // BLOCK))
        padded = (self.grid[0] * BLOCK, self.grid[1] * BLOCK)
        self.labels = np.full(padded, -1, np.int16)
        self.confidence = np.zeros(padded, np.uint8)
        self.measured = np.zeros(padded, np.uint8)

    def blocks(self, plane: str) -> np.ndarray:
        """A (block row, block column, BLOCK, BLOCK) view of a plane."""
        return getattr(self, plane).reshape(self.grid[0], BLOCK, self.grid[1], BLOCK).swapaxes(1, 2)


PLANES = ("labels", "confidence", "measured")


class Mirror:
    def __init__(self) -> None:
        self.revision = 0
        self._map = BlockMap((0, 0))
        self._classes: dict[int, Phase] = {}
        self._found: Change | None = None

    def apply(self, change: Change) -> Result:
        if change.since == 0:
            self._map = BlockMap(change.shape)
            self._found = change
        elif change.since != self.revision:
            raise ProtocolError(
                "bad_message",
                f"change to field {change.field} follows revision {change.since}, not our {self.revision}",
            )
        rows, columns = change.blocks.T
        for plane in PLANES:
            self._map.blocks(plane)[rows, columns] = getattr(change, plane)
        if change.classes is not None:
            self._classes = {phase.id: phase for phase in change.classes}
        self.revision = change.revision
        found = self._found if self._found and change.stages else change
        self._found = found if change.stages else None
        whole = np.s_[: change.shape[0], : change.shape[1]]
        return Result(
            run=change.run,
            field=change.field,
            revision=change.revision,
            state=change.state,
            labels=self._map.labels[whole].copy(),
            measured=self._map.measured[whole].view(bool).copy(),
            classes=dict(self._classes),
            region=Region(_span(rows, change.shape[0]), _span(columns, change.shape[1])),
            points=change.points,
            tiles=change.tiles,
            reflects=change.reflects,
            origin=change.origin,
            pixel_um=change.pixel_um or None,
            offset=change.offset,
            estimate=change.estimate,
            audits=change.audits,
            audited_pixels=change.audited_pixels,
            error=change.error,
            _confidence=self._map.confidence[whole].copy(),
            stages=change.stages,
            regions=found.regions,
            defects=()
            if found.defects is None
            else tuple(read_defects(found.defects, self._classes, change.pixel_um > 0)),
            diagram=found.diagram,
            refining=change.refining,
            identity=change.identity,
            health=change.health,
            dwell_s=change.dwell_s,
            checks=change.checks,
            registration=change.registration or Registration(change.offset),
        )


def _span(blocks: np.ndarray, size: int) -> slice:
    if not len(blocks):
        return slice(0, 0)
    return slice(int(blocks.min()) * BLOCK, min(size, (int(blocks.max()) + 1) * BLOCK))
