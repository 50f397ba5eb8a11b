"""Every message of the protocol. SPEC.md describes them, and a test holds the two together.

A keyword-only key is left out of a frame while it has its default.
"""

import dataclasses
import hashlib
import math
from dataclasses import dataclass

import numpy as np

VERSION = 1
AUDIT_SHARE = 0.06
EXPIRE_S = 60.0
SETTLE_S = 50e-6
MAX_DWELL_S = 0.002


@dataclass(frozen=True)
class EnergyAxis:
    """Channel `i` is centred on `offset_kev + i * step_kev`."""

    offset_kev: float
    step_kev: float
    count: int

    def __len__(self) -> int:
        return self.count

    @property
    def centres_kev(self) -> np.ndarray:
        return self.offset_kev + self.step_kev * np.arange(self.count)

    @property
    def edges_kev(self) -> np.ndarray:
        return self.offset_kev + self.step_kev * (np.arange(self.count + 1) - 0.5)


Channels = EnergyAxis | tuple[str, ...]


@dataclass(frozen=True)
class Phase:
    """One class of a map; `id` is its value in `labels`."""

    id: int
    name: str
    color: str
    status: str = "trained"
    """Where the name is from: `trained`, `library`, `named` (by a user), `suggested`, `unknown` or `background`.

    It is `vendor` in a phase map that was read from a file.
    """
    elements: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()
    """The closest library entries, best first, whether or not any fits."""
    merged: tuple[int, ...] = ()
    """The ids that were merged into this one."""
    density_g_cm3: float | None = None
    group: str | None = None
    """Such as `Garnet` or `Sulfide`."""
    wt_pct: dict[str, float] | None = dataclasses.field(default=None, hash=False)
    """By element; None where it cannot be known."""
    wt_pct_sd: dict[str, float] | None = dataclasses.field(default=None, hash=False)
    """One standard deviation of each, from counting, overlaps and the method."""
    oxide_wt_pct: dict[str, float] | None = dataclasses.field(default=None, hash=False)
    caveats: tuple[str, ...] = ()
    """What the spectra cannot settle."""

    @property
    def is_background(self) -> bool:
        return self.status == "background" or self.name.casefold() in ("background", "resin")

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Estimate:
    """The share of pixels on which a map differs from a full EDS map, with its 95% interval."""

    error: float
    low: float
    high: float
    audits: int


Check = tuple[int, int, bool, int, float]
"""Of some points: the label that each pixel would have had without its point, the one that it has, whether it lies
inside a grain of the first, their number, and the sum of the doubts that they would have had."""


@dataclass(frozen=True)
class Timing:
    """These are the terms on which an instrument's dwell may be chosen."""

    settle_s: float = SETTLE_S
    """What each visit costs besides its dwell."""
    max_dwell_s: float = MAX_DWELL_S
    """For all visits to one pixel together."""
    beam_s: float | None = None
    """About what the whole field will get, if that is known."""


@dataclass(frozen=True)
class Concern:
    """A concern is a reason to doubt a map. Its message gives the cause, the evidence and the remedy."""

    code: str
    message: str

    def __str__(self) -> str:
        return self.message


CONCERN_CODES = ("empty_spectra", "low_counts", "misregistered", "energy_drift", "not_adaptive")


@dataclass(frozen=True)
class Registration:
    """A point that was reported at `yx` lies in the image at `matrix @ yx + shift`, plus the drift at its time."""

    shift: tuple[float, float] = (0.0, 0.0)
    matrix: tuple[tuple[float, float], tuple[float, float]] = ((1.0, 0.0), (0.0, 1.0))
    drift: tuple[tuple[float, float, float], ...] = ()
    """(time, dy, dx), joined by straight lines. A measurement's time is how many the field had before it."""

    @property
    def is_shift(self) -> bool:
        return self.matrix == Registration.matrix and not self.drift

    @property
    def is_identity(self) -> bool:
        return self.is_shift and not any(self.shift)

    def place(self, yx: np.ndarray, times: np.ndarray | float = np.inf) -> np.ndarray:
        """The image pixels of (n, 2) beam positions, which may lie outside the image."""
        return np.floor(self.place_exactly(yx, times) + 0.5).astype(np.int32)

    def place_exactly(self, yx: np.ndarray, times: np.ndarray | float = np.inf) -> np.ndarray:
        return yx @ np.transpose(self.matrix) + self.shift + self._drift_at(times)

    def aim(self, yx: np.ndarray, times: np.ndarray | float = np.inf) -> np.ndarray:
        """The beam positions that reach (n, 2) image pixels."""
        beam = (yx - self._drift_at(times) - self.shift) @ np.linalg.inv(self.matrix).T
        return np.ceil(beam - 0.5).astype(np.int32)

    def offset(self, shape: tuple[int, int], time: float = np.inf) -> tuple[int, int]:
        """The shift at the centre of a field."""
        if self.is_shift:
            return math.floor(self.shift[0] + 0.5), math.floor(self.shift[1] + 0.5)
        centre = np.array([shape]) // 2
        down, right = (self.place(centre, time) - centre)[0].tolist()
        return down, right

    def _drift_at(self, times: np.ndarray | float) -> np.ndarray:
        if not self.drift:
            return np.zeros(2)
        knots, *moves = np.transpose(self.drift)
        return np.stack([np.interp(times, knots, each) for each in moves], axis=-1)


@dataclass(frozen=True)
class FieldInfo:
    name: str
    shape: tuple[int, int]
    origin: tuple[int, int]
    state: str
    points: int
    strip: bool = False
    identity: str = ""
    health: tuple[Concern, ...] = ()
    dwell_s: float = 0.0
    """The sum over the points that came with one."""


@dataclass(frozen=True)
class RunInfo:
    name: str
    pixel_um: float
    """0 if the scale is not known."""
    channels: Channels
    kind: str
    beam_kv: float | None
    offset: tuple[int, int] | None
    model: str
    library: str
    version: str
    """With `model` and `library`: what the worker ran when the run was started."""
    field_count: int
    open_fields: int
    points: int
    fields: tuple[FieldInfo, ...] = ()
    identity: str = ""


@dataclass(frozen=True)
class Request:
    """A message from a client."""


@dataclass(frozen=True)
class Write(Request):
    """A request that changes state. A client numbers its writes 1, 2, 3, ..."""

    client: str
    seq: int
    run: str
    identity: str = dataclasses.field(default="", kw_only=True)
    """Of the field that it goes to or, if there is none yet, of the run. Empty means whichever has the name."""
    continues: bool = dataclasses.field(default=False, kw_only=True)
    """It is a later part of one call, and is refused if the part before it was."""
    again: bool = dataclasses.field(default=False, kw_only=True)
    """If it was refused before, it is to be judged afresh."""


def identity_of(opening: Write) -> str:
    """What tells the run or field that this write opened from any other that has had its name."""
    return hashlib.sha256(f"{opening.client} {opening.seq}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class StartRun(Write):
    pixel_um: float | None
    """None if the scale is not known. Replies then give 0, and lengths are in pixels."""
    channels: Channels
    kind: str = "counts"
    beam_kv: float | None = None
    offset: tuple[int, int] | None = None
    library: np.ndarray | None = dataclasses.field(default=None, kw_only=True, compare=False)
    """The bytes of a msgpack map, from the names of a library's files to their contents."""
    model: str | None = dataclasses.field(default=None, kw_only=True, compare=False)
    """One that the worker offers. None is its default, or any in a run that is joined."""


@dataclass(frozen=True)
class DeleteRun(Write):
    pass


@dataclass(frozen=True)
class RenamePhase(Write):
    phase: int
    name: str | None


@dataclass(frozen=True)
class MergePhases(Write):
    phase: int
    into: int | None


@dataclass(frozen=True)
class SplitPhase(Write):
    phase: int
    undo: bool = False


@dataclass(frozen=True)
class TeachPhase(Write):
    name: str
    counts: np.ndarray
    points: int
    grey: tuple[float, float] | None = None
    """The median of the taught pixels and their spread, as shares of the image's full scale."""
    wt_pct: dict[str, float] | None = None


@dataclass(frozen=True)
class UnteachPhase(Write):
    name: str


@dataclass(frozen=True)
class SetWeight(Write):
    phase: int
    weight: float


@dataclass(frozen=True)
class FieldWrite(Write):
    field: str


@dataclass(frozen=True)
class OpenField(FieldWrite):
    shape: tuple[int, int]
    origin: tuple[int, int] = (0, 0)
    live: bool = dataclasses.field(default=True, kw_only=True)
    """If false, it is mapped only when it is asked about or closed, so the timing of its input leaves no trace."""


@dataclass(frozen=True)
class AddTile(FieldWrite):
    origin: tuple[int, int]
    image: np.ndarray


@dataclass(frozen=True)
class AddPoints(FieldWrite):
    yx: np.ndarray
    data: np.ndarray
    more_points: int = dataclasses.field(default=0, kw_only=True)
    """How many follow in later parts of the same call. There must be room for them too."""
    dwell_s: np.ndarray | None = dataclasses.field(default=None, kw_only=True)
    unplanned: bool = dataclasses.field(default=False, kw_only=True)
    """An adaptive loop took these from a plain grid, for want of suggestions."""


@dataclass(frozen=True)
class OpenStrip(FieldWrite):
    width: int
    first_line: int = 0
    line_um: float | None = None
    wrap: bool = False
    laser_offset: tuple[int, int] = (0, 0)
    patience_lines: int = 1024
    deadline_s: float = 1.0
    keep_lines: int | None = 20_000


@dataclass(frozen=True)
class AddLines(FieldWrite):
    line: int
    image: np.ndarray
    time_s: float | None = None


@dataclass(frozen=True)
class AddProfiles(FieldWrite):
    lines: np.ndarray
    x: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class SetMask(FieldWrite):
    bits: np.ndarray


@dataclass(frozen=True)
class ExcludePixels(FieldWrite):
    bits: np.ndarray
    undo: bool = False


@dataclass(frozen=True)
class CloseField(FieldWrite):
    pass


@dataclass(frozen=True)
class DiscardField(FieldWrite):
    pass


@dataclass(frozen=True)
class Refine(FieldWrite):
    stages: tuple[dict[str, str | bool | int | float | tuple[str | float, ...]], ...] | None = None


@dataclass(frozen=True)
class Query(Request):
    """A request that is answered once, by a reply with the same `ref`."""

    ref: int
    acknowledged: tuple[str, int] | None = dataclasses.field(default=None, kw_only=True)
    """A client, and its last write that was answered. A worker that lacks that write refuses the query."""


@dataclass(frozen=True)
class RunQuery(Query):
    run: str
    identity: str = dataclasses.field(default="", kw_only=True)
    """As in a write."""


@dataclass(frozen=True)
class FieldQuery(RunQuery):
    field: str


@dataclass(frozen=True)
class Hello(Query):
    version: int


@dataclass(frozen=True)
class Ping(Query):
    pass


@dataclass(frozen=True)
class GetResult(FieldQuery):
    since: int = 0
    refined: bool = True


@dataclass(frozen=True)
class GetRows(FieldQuery):
    start: int = 0
    planes: bool = True
    wait: bool = True


@dataclass(frozen=True)
class GetPicture(FieldQuery):
    start: int
    stop: int
    step: int = 1


@dataclass(frozen=True)
class Suggest(FieldQuery):
    count: int
    audit_share: float = AUDIT_SHARE
    expire_s: float = EXPIRE_S
    timing: Timing | None = dataclasses.field(default=None, kw_only=True)
    """With it, each position gets a dwell, and may be one that was measured before."""
    reserve: int | None = dataclasses.field(default=None, kw_only=True)
    """How many more positions to rank. With any number, an answer from a lagging map is better than none."""
    wait: bool = dataclasses.field(default=False, kw_only=True)
    """Finish all work on the field first, so that the answer does not depend on the machine's speed."""


@dataclass(frozen=True)
class GetPhases(RunQuery):
    pass


@dataclass(frozen=True)
class GetInputs(FieldQuery):
    after: int = 0
    only: str | None = None


@dataclass(frozen=True)
class ListRuns(Query):
    run: str | None = None
    identity: str = dataclasses.field(default="", kw_only=True)
    field: str | None = dataclasses.field(default=None, kw_only=True)
    """Of the run's fields, list only this one."""
    limit: int | None = dataclasses.field(default=None, kw_only=True)
    """List at most this many runs or fields, and no more than fit a reply."""
    after: str = dataclasses.field(default="", kw_only=True)
    """The identity of the last run or field on the page before."""


@dataclass(frozen=True)
class ListModels(Query):
    pass


@dataclass(frozen=True)
class GetStatus(Query):
    pass


@dataclass(frozen=True)
class Subscribe(Query):
    run: str | None = None
    field: str | None = None
    archive: bool = True
    resume: tuple[tuple[str, str, int], ...] = ()
    identities: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    """Of the strips in `resume`."""


@dataclass(frozen=True)
class Credit(Request):
    """The subscriber has dealt with every change of subscription `ref` up to `number`."""

    ref: int
    number: int


@dataclass(frozen=True)
class Unsubscribe(Request):
    pass


@dataclass(frozen=True)
class Goodbye(Request):
    """The client has had every answer and has spooled nothing, so it will never resend."""

    client: str


@dataclass(frozen=True)
class Reply:
    """A message from the worker."""


@dataclass(frozen=True)
class Ack(Reply):
    seq: int
    notes: tuple[str, ...] = ()
    identity: str = dataclasses.field(default="", kw_only=True)
    phase: int | None = dataclasses.field(default=None, kw_only=True)
    lost: tuple[int, int] | None = dataclasses.field(default=None, kw_only=True)


@dataclass(frozen=True)
class Refusal(Reply):
    code: str
    message: str
    seq: int = 0
    ref: int = 0
    lost: tuple[int, int] | None = dataclasses.field(default=None, kw_only=True)


@dataclass(frozen=True)
class Answer(Reply):
    ref: int


@dataclass(frozen=True)
class Welcome(Answer):
    worker: str
    journal: str
    model: str
    provider: str
    read_only: bool
    window_messages: int
    window_bytes: int


@dataclass(frozen=True)
class Pong(Answer):
    worker: str
    journal: str
    revision: int
    subscription: int


@dataclass(frozen=True)
class Suggestions(Answer):
    yx: np.ndarray
    estimate: Estimate | None = None
    health: tuple[Concern, ...] = dataclasses.field(default=(), kw_only=True)
    dead_points: int = dataclasses.field(default=0, kw_only=True)
    """How many spectra were empty, where there should be counts, since the last that was not."""
    dwell_s: np.ndarray | None = dataclasses.field(default=None, kw_only=True)
    reserve: int = dataclasses.field(default=0, kw_only=True)
    """This many at the end are the reserve. They are not held for the client, and may be suggested again."""
    solid_px: float = dataclasses.field(default=0.0, kw_only=True)
    """About how many pixels may be suggested and are not background."""
    doubt_px: float = dataclasses.field(default=0.0, kw_only=True)
    """And how many the map expects to have wrong."""


@dataclass(frozen=True)
class Inputs(Answer):
    last: int
    sizes: np.ndarray
    frames: np.ndarray


@dataclass(frozen=True)
class Runs(Answer):
    runs: tuple[RunInfo, ...]
    more: bool = dataclasses.field(default=False, kw_only=True)


@dataclass(frozen=True)
class Models(Answer):
    names: tuple[str, ...]


@dataclass(frozen=True)
class Status(Answer):
    values: dict[str, float]


@dataclass(frozen=True)
class Phases(Answer):
    classes: tuple[Phase, ...]
    points: np.ndarray
    spectra: np.ndarray
    references: np.ndarray
    reference_ids: np.ndarray
    taught: tuple[tuple[str, dict[str, float] | None], ...] = dataclasses.field(default=(), kw_only=True)
    """The name and the analysis of each lesson."""
    taught_counts: np.ndarray | None = dataclasses.field(default=None, kw_only=True)


@dataclass(frozen=True)
class Change(Answer):
    """The blocks of a map that differ between revisions `since` and `revision`; 0 is the empty map."""

    number: int
    run: str
    field: str
    shape: tuple[int, int]
    origin: tuple[int, int]
    pixel_um: float
    offset: tuple[int, int]
    since: int
    revision: int
    state: str
    points: int
    tiles: int
    reflects: dict[str, int]
    blocks: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray
    measured: np.ndarray
    suggested: np.ndarray
    classes: tuple[Phase, ...] | None = None
    estimate: Estimate | None = None
    audits: tuple[tuple[int, int, int], ...] = ()
    audited_pixels: int = 0
    error: str | None = None
    stages: tuple[str, ...] = ()
    refining: bool = False
    regions: np.ndarray | None = None
    defects: np.ndarray | None = None
    diagram: np.ndarray | None = None
    identity: str = dataclasses.field(default="", kw_only=True)
    health: tuple[Concern, ...] = dataclasses.field(default=(), kw_only=True)
    registration: Registration | None = dataclasses.field(default=None, kw_only=True)
    """None if `offset` says all."""
    dwell_s: float = dataclasses.field(default=0.0, kw_only=True)
    checks: tuple[Check, ...] = dataclasses.field(default=(), kw_only=True)


@dataclass(frozen=True)
class Rows(Answer):
    """Final rows of a strip from line `start` on, as runs of equal pixels, and the defects that end in them."""

    number: int
    run: str
    field: str
    width: int
    pixel_um: float
    line_um: float
    revision: int
    state: str
    start: int
    final: int
    lines: int
    stopped: bool
    classes: tuple[Phase, ...]
    lengths: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray
    flags: np.ndarray
    defects: np.ndarray
    error: str | None = None
    identity: str = dataclasses.field(default="", kw_only=True)


@dataclass(frozen=True)
class Picture(Answer):
    image: np.ndarray


REQUESTS = (
    Hello, Ping, StartRun, DeleteRun, RenamePhase, MergePhases, SplitPhase, TeachPhase, UnteachPhase, SetWeight,
    OpenField, AddTile, AddPoints, SetMask, ExcludePixels, OpenStrip, AddLines, AddProfiles, CloseField, DiscardField,
    Refine, GetResult, GetRows, GetPicture, Suggest, GetPhases, GetInputs, ListRuns, ListModels, GetStatus,
    Subscribe, Credit, Unsubscribe, Goodbye,
)  # fmt: skip
REPLIES = (Welcome, Pong, Ack, Refusal, Suggestions, Phases, Inputs, Runs, Status, Models, Change, Rows, Picture)


MEASUREMENTS = (AddTile, AddPoints, SetMask, ExcludePixels, AddLines, AddProfiles)
"""The writes that hold what an instrument gave."""
