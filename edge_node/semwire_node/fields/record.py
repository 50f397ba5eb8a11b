"""What is always in memory of a field, and is stored with every commit that changes it."""

import enum
from dataclasses import dataclass, field
from typing import Any

from semwire.wire.messages import Concern, Estimate, OpenField, Registration
from semwire_node.engine.target import Progress
from semwire_node.sampling.audit import AuditFacts


class FieldState(enum.StrEnum):
    OPEN = "open"
    CLOSING = "closing"
    """Its input has ended, and its last map is being made."""
    CLOSED = "closed"
    REBUILDING = "rebuilding"
    """It was closed, and its map is being made again: the stored one is damaged, or its classes were corrected."""
    FAILED = "failed"
    DELETED = "deleted"

    @property
    def on_the_wire(self) -> str:
        return _WIRE_NAMES.get(self, self.value)


_WIRE_NAMES = {FieldState.CLOSING: "open", FieldState.REBUILDING: "closed"}
NEXT_STATES = {
    FieldState.OPEN: {FieldState.CLOSING, FieldState.FAILED, FieldState.DELETED},
    FieldState.CLOSING: {FieldState.CLOSED, FieldState.FAILED, FieldState.DELETED},
    FieldState.CLOSED: {FieldState.REBUILDING, FieldState.FAILED, FieldState.DELETED},
    FieldState.REBUILDING: {FieldState.CLOSED, FieldState.FAILED, FieldState.DELETED},
    FieldState.FAILED: {FieldState.DELETED},
    FieldState.DELETED: set(),
}


@dataclass(frozen=True)
class MapFacts:
    """These go with one version of the model's map."""

    progress: Progress = field(default_factory=Progress)
    registration: Registration = field(default_factory=Registration)
    class_ids: tuple[int, ...] = ()
    health: tuple[Concern, ...] = ()
    is_auditable: bool = True
    """False while a concern makes the error estimate meaningless."""

    @classmethod
    def of(cls, saved: dict[str, Any]) -> MapFacts:
        parts: dict[str, Any] = {
            "progress": Progress(**saved["progress"]),
            "registration": Registration(**saved["registration"]),
            "health": tuple(Concern(**each) for each in saved.get("health", ())),
        }
        return cls(**saved | parts)


@dataclass(frozen=True)
class Overlay:
    """An overlay is what stages made of the model's map. It is shown for as long as that map stands."""

    base_revision: int
    relabelled: bool = False
    class_ids: tuple[int, ...] = ()
    """Those that it may hold besides the model's map's."""
    error: str | None = None


@dataclass(frozen=True)
class FieldRecord:
    opening: OpenField
    received: Progress
    shown: MapFacts
    state: FieldState = FieldState.OPEN
    error: str | None = None
    revision: int = 1
    whole_revision: int = 1
    """Whoever holds a revision from before this one gets the whole map."""
    base_revision: int = 1
    """When the model's map, with its merges, last changed."""
    image_channels: int = 0
    measured_bytes: int = 0
    """What the points' data take in memory."""
    audit: AuditFacts = field(default_factory=AuditFacts)
    stages: tuple[dict[str, Any], ...] = ()
    repeats: dict[str, str] = field(default_factory=dict)
    """The identities of the other fields that the stages name."""
    overlay: Overlay | None = None
    classes_digest: int | None = None
    links: dict[int, int] | None = None
    """With `classes_digest`: how its classes looked, and which were merged, at `revision`. None if not known."""

    @property
    def is_behind(self) -> bool:
        """Whether the map lacks some of the input."""
        if self.state is FieldState.OPEN:
            return self.shown.progress.writes < self.received.writes
        return self.state in (FieldState.CLOSING, FieldState.REBUILDING)

    @property
    def current_overlay(self) -> Overlay | None:
        return self.overlay if self.overlay and self.overlay.base_revision == self.base_revision else None

    @property
    def shows_overlay(self) -> bool:
        overlay = self.current_overlay
        return overlay is not None and overlay.error is None

    @property
    def is_refining(self) -> bool:
        return bool(self.stages) and self.current_overlay is None

    @property
    def lasting_stages(self) -> tuple[dict[str, Any], ...]:
        """Those that are run on the next map. What stages have made of an open field goes with its map."""
        return self.stages if self.is_refining or self.state is FieldState.REBUILDING else ()

    @property
    def class_ids(self) -> tuple[int, ...]:
        return self.shown.class_ids + (self.overlay.class_ids if self.overlay else ())

    @classmethod
    def of(cls, saved: dict[str, Any]) -> FieldRecord:
        audit = saved["audit"]
        parts: dict[str, Any] = {
            "opening": OpenField(**saved["opening"]),
            "received": Progress(**saved["received"]),
            "shown": MapFacts.of(saved["shown"]),
            "state": FieldState(saved["state"]),
            "audit": AuditFacts(**audit | {"estimate": audit["estimate"] and Estimate(**audit["estimate"])}),
            "overlay": saved["overlay"] and Overlay(**saved["overlay"]),
        }
        return cls(**saved | parts)
