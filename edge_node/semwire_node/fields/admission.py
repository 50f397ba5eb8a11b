"""Which input a field takes, and how much memory it then needs."""

from dataclasses import replace

import numpy as np

from semwire.errors import InputError
from semwire.wire import checks
from semwire.wire.messages import AddPoints, AddTile, CloseField, FieldWrite, OpenField, SetMask, StartRun
from semwire_node.engine.target import Progress, RunScope
from semwire_node.fields.record import FieldRecord, FieldState
from semwire_node.inference.inputs import stored_bytes

# A field must have room for this share of its pixels to be measured, with spectra of 1,000 counts.
_USUAL_POINTS = 0.12
_USUAL_SPECTRUM_BYTES = 1000


def check_open(record: FieldRecord) -> None:
    if record.state is not FieldState.OPEN:
        raise InputError("field_closed", f"field {record.opening.field} is closed; open a new field for more input")


def checked(write: FieldWrite, record: FieldRecord, scope: RunScope) -> FieldWrite:
    """The write as it is to be recorded. Raises if it must be refused."""
    if not isinstance(write, AddTile | AddPoints | SetMask | CloseField):
        raise InputError("bad_value", f"{write.field} is a field, not a strip; it takes tiles and points")
    if not isinstance(write, CloseField):
        check_open(record)
    if isinstance(write, AddTile):
        checks.check_tile(record.opening, write.origin, write.image)
        scope.model.check_tile(write.image)
        channels = write.image[0, 0].size
        if record.image_channels not in (0, channels):
            raise InputError("bad_shape", f"tile has {channels} channels but earlier tiles had {record.image_channels}")
    elif isinstance(write, SetMask):
        checks.check_mask(record.opening, write.bits)
    return tidied(write, scope.start, record.opening)


def tidied(write: FieldWrite, start: StartRun, opening: OpenField) -> FieldWrite:
    """With points at whole pixels, and their data in the type that is stored."""
    if not isinstance(write, AddPoints):
        return write
    yx, data = checks.check_points(start, opening, write.yx, write.data)
    return replace(write, yx=yx, data=data)


def with_input(record: FieldRecord, write: FieldWrite) -> FieldRecord:
    """The record once it has taken a checked write."""
    received = record.received
    points = received.points
    tiles = received.tiles
    image_channels = record.image_channels
    measured_bytes = record.measured_bytes
    if isinstance(write, AddTile):
        tiles += 1
        image_channels = write.image[0, 0].size
    elif isinstance(write, AddPoints):
        points += len(write.yx)
        measured_bytes += stored_bytes(write.data)
    return replace(
        record,
        received=Progress(received.writes + 1, points, tiles, received.reflects | {write.client: write.seq}),
        image_channels=image_channels,
        measured_bytes=measured_bytes,
        state=FieldState.CLOSING if isinstance(write, CloseField) else record.state,
    )


def memory_needed(record: FieldRecord, scope: RunScope, more_points: int = 0, more_bytes: int = 0) -> int:
    """About the most that the field takes while it is in memory, with this much more input."""
    pixels = record.opening.shape[0] * record.opening.shape[1]
    usual_points = int(_USUAL_POINTS * pixels)
    usual_bytes = usual_points * min(_USUAL_SPECTRUM_BYTES, 8 * len(scope.start.channels))
    # The array of measurements is held twice while it grows.
    measurements = 2 * max(record.measured_bytes + more_bytes, usual_bytes)
    other_channels = np.float32().itemsize * pixels * max(0, record.image_channels - 1)
    points = max(record.received.points + more_points, usual_points)
    return scope.model.bytes_needed(pixels, points) + measurements + other_channels
