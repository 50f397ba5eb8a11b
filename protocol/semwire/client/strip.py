"""A field with no fixed length: lines and laser profiles in, final rows and defects out."""

import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from semwire.client.arguments import as_array, as_image, as_integer
from semwire.client.session import Session
from semwire.client.writer import Writer
from semwire.errors import WorkerError
from semwire.maps.band import Band
from semwire.maps.defects import Defect
from semwire.wire import checks, limits
from semwire.wire.messages import AddLines, AddProfiles, GetPicture, GetRows, StartRun

_PART_BYTES = 2 << 20


class Strip(Writer):
    def __init__(self, session: Session, start: StartRun, name: str, identity: str, width: int) -> None:
        super().__init__(session, start, name, identity)
        self.width = width

    def add_lines(self, line: int, image: ArrayLike, *, time_s: float | None = None) -> int:
        """Send (lines, width) or (lines, width, c) pixels, from line number `line` on. Returns the write's number.

        `time_s` is when the last of them was scanned, on one steady clock such as `time.perf_counter`.
        The deadline counts from then.
        """
        line = as_integer("line", line)
        image = as_image("lines", image)
        checks.check_lines(self.name, self.width, line, image)
        self._check_writable()
        step = min(limits.WRITE_LINES, max(1, _PART_BYTES // image[0].nbytes))
        time_s = float(time_s or time.perf_counter())
        parts = [
            {"line": line + row, "image": image[row : row + step], "time_s": time_s}
            for row in range(0, len(image), step)
        ]
        return self._write(AddLines, parts)

    def add_profiles(self, lines: ArrayLike, x: ArrayLike, values: ArrayLike) -> int:
        """Send n profiles by their line numbers, at m columns. Returns the write's number.

        `values` is (n, m) or (n, m, channels), with NaN where the laser saw nothing.
        """
        arrays = as_array("lines", lines), as_array("x", x), as_array("values", values)
        lines, x, values = checks.check_profiles(self._start, *arrays)
        self._check_writable()
        order = np.argsort(lines, kind="stable")
        step = max(1, _PART_BYTES // values[0].nbytes)
        parts = []
        while len(order):
            count = min(step, int(np.searchsorted(lines[order[:step]], lines[order[0]] + limits.WRITE_LINES)))
            parts.append({"lines": lines[order[:count]], "x": x, "values": values[order[:count]]})
            order = order[count:]
        return self._write(AddProfiles, parts)

    def rows(self, start: int = 0, *, planes: bool = True) -> Iterator[Band]:
        """The stored rows, from the band that holds line `start` to the last that the input so far makes final.

        Without `planes`, bands come far faster, with only their flags and defects.
        """
        start = as_integer("start", start)
        last = None
        error = None
        while last is None or start < last:
            query = self._query(GetRows, start, planes, last is None)
            rows = self._session.ask(query, f"the rows of strip {self.name}")
            if last is None:
                last = rows.final
            start = rows.start + len(rows.flags)
            error = error or rows.error
            yield Band(rows)
        if error:
            raise WorkerError("field_failed", error)

    def defects(self) -> list[Defect]:
        """Every defect that has ended, reflecting everything sent so far."""
        return [defect for band in self.rows(planes=False) for defect in band.defects]

    def picture(self, start: int, stop: int, step: int = 1) -> np.ndarray:
        """Every `step`th pixel of these lines, (h, w, c); black where they never came or are no longer kept."""
        span = (as_integer(*each) for each in (("start", start), ("stop", stop), ("step", step)))
        return self._session.ask(self._query(GetPicture, *span), f"a picture of strip {self.name}").image.copy()

    def close(self) -> list[Defect]:
        """End this strip's input, wait for its last rows, and return all its defects."""
        self.end_input(None)
        return self.defects()
