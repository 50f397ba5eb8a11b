"""Final rows of a strip, as a client holds them."""

from functools import cached_property

import numpy as np

from semwire.maps.defects import read_defects
from semwire.maps.mirror import Region
from semwire.wire.messages import Rows


class Band:
    """The rows `region.rows` of a strip. There may be none, when only the strip's state has changed."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.run = rows.run
        self.field = rows.field
        self.identity = rows.identity
        """Another strip that has had the same name has another."""
        self.revision = rows.revision
        self.state = rows.state
        self.error = rows.error
        self.stopped = rows.stopped
        self.pixel_um = rows.pixel_um or None
        self.line_um = rows.line_um or None
        self.region = Region(slice(rows.start, rows.start + len(rows.flags)), slice(0, rows.width))
        self.classes = {phase.id: phase for phase in rows.classes}
        self.flags = rows.flags.copy()
        """A `Flag` value for each row."""
        self.defects = read_defects(rows.defects, self.classes, rows.pixel_um > 0)
        """Those that end in these rows."""

    @cached_property
    def labels(self) -> np.ndarray:
        """(rows, width) int16 keys of `classes`; -1 where too many lines were dropped."""
        return self._rows.labels.repeat(self._rows.lengths).reshape(-1, self._rows.width)

    @cached_property
    def confidence(self) -> np.ndarray:
        return (self._rows.confidence / np.float32(255)).repeat(self._rows.lengths).reshape(-1, self._rows.width)

    def __repr__(self) -> str:
        rows = self.region.rows
        return (
            f"<Band {self.run}/{self.field} rows {rows.start}-{rows.stop}, {self.state}: {len(self.defects)} defects>"
        )
