"""What is always in memory of a strip, and is stored with every commit that changes it."""

from dataclasses import dataclass, field
from typing import Any

from semwire.wire.messages import OpenStrip
from semwire_node.engine.target import Progress
from semwire_node.stages.tracking import Tracker
from semwire_node.strips.frontier import Frontier


@dataclass
class StripRecord:
    opening: OpenStrip
    received: Progress
    published: Progress
    frontier: Frontier
    final: int
    """Rows before this line are final."""
    tracker: Tracker = field(default_factory=Tracker)
    state: str = "open"
    closing: bool = False
    error: str | None = None
    revision: int = 1
    dtype: str = ""
    image_channels: int = 1
    stops: tuple[int, ...] = ()
    """Lines after which the belt stood still, until their rows are final."""

    @property
    def is_behind(self) -> bool:
        return self.state == "open" and self.published.writes < self.received.writes

    @property
    def has_all_rows(self) -> bool:
        return self.closing and self.final == self.frontier.camera

    @classmethod
    def of(cls, saved: dict[str, Any]) -> StripRecord:
        kinds = {
            "opening": OpenStrip,
            "received": Progress,
            "published": Progress,
            "frontier": Frontier,
            "tracker": Tracker,
        }
        return cls(**saved | {key: kind(**saved[key]) for key, kind in kinds.items()})
