"""What is always in memory of a field or a strip, and is stored with every commit that changes it."""

from dataclasses import dataclass, field
from typing import Any

from semwire.messages import Estimate, OpenField, OpenStrip
from semwire_node.strips.frontier import Frontier
from semwire_node.strips.tracking import Tracker


@dataclass
class Progress:
    """How much of a field's input something covers."""

    writes: int = 0
    points: int = 0
    tiles: int = 0
    reflects: dict[str, int] = field(default_factory=dict)


@dataclass
class Record:
    opening: OpenField
    received: Progress
    published: Progress
    state: str = "open"
    closing: bool = False
    error: str | None = None
    revision: int = 1
    map_revision: int = 1
    image_channels: int = 0
    offset: tuple[int, int] = (0, 0)
    class_ids: tuple[int, ...] = ()
    estimate: Estimate | None = None
    audits: tuple[tuple[int, int, int], ...] = ()
    audited_pixels: int = 0
    stages: tuple[dict[str, Any], ...] = ()
    refinement: str = ""
    """`waiting`, `shown`, or empty."""
    stage_error: str | None = None
    relabelled: bool = False

    @property
    def is_audited(self) -> bool:
        """Audits judged the model's labels, and say nothing of others."""
        return not (self.refinement == "shown" and self.relabelled)

    @staticmethod
    def unpack(saved: dict[str, Any]) -> "Record":
        parts: dict[str, Any] = {key: Progress(**saved[key]) for key in ("received", "published")}
        estimate = saved["estimate"] and Estimate(**saved["estimate"])
        parts |= {"opening": OpenField(**saved["opening"]), "estimate": estimate}
        return Record(**saved | parts)


@dataclass
class StripRecord:
    opening: OpenStrip
    received: Progress
    published: Progress
    frontier: Frontier
    final: int
    tracker: Tracker = field(default_factory=Tracker)
    state: str = "open"
    closing: bool = False
    error: str | None = None
    revision: int = 1
    dtype: str = ""
    image_channels: int = 1
    stops: tuple[int, ...] = ()
    """Lines after which the belt stood still, until their rows are final."""

    @staticmethod
    def unpack(saved: dict[str, Any]) -> "StripRecord":
        kinds = {
            "opening": OpenStrip,
            "received": Progress,
            "published": Progress,
            "frontier": Frontier,
            "tracker": Tracker,
        }
        return StripRecord(**saved | {key: kind(**saved[key]) for key, kind in kinds.items()})


def is_behind(record: Record | StripRecord) -> bool:
    return record.published.writes < record.received.writes and record.state == "open"
