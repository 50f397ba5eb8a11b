"""Which input a field takes, and how much memory it then needs."""

from dataclasses import replace
from typing import NamedTuple

from semwire.errors import InputError
from semwire.wire import checks
from semwire.wire.messages import (
    AddPoints,
    AddTile,
    CloseField,
    ExcludePixels,
    FieldWrite,
    OpenField,
    SetMask,
    StartRun,
)
from semwire_node.engine.target import Progress, RunScope
from semwire_node.fields.record import FieldRecord, FieldState
from semwire_node.inference.measurements import stored_bytes

# A field must have room for this share of its pixels to be measured, with spectra of 1,000 counts.
_USUAL_POINTS = 0.12
_USUAL_SPECTRUM_BYTES = 1000


class Intake(NamedTuple):
    """An intake is a checked write, with what it adds to its field."""

    write: FieldWrite
    points: int = 0
    measured_bytes: int = 0
    image_channels: int = 0


def check_open(record: FieldRecord) -> None:
    if record.state is not FieldState.OPEN:
        raise InputError("field_closed", f"field {record.opening.field} is closed; open a new field for more input")


def checked(write: FieldWrite, record: FieldRecord, scope: RunScope) -> Intake:
    """Raises if the write must be refused."""
    if not isinstance(write, AddTile | AddPoints | SetMask | ExcludePixels | CloseField):
        raise InputError("bad_value", f"{write.field} is a field, not a strip; it takes tiles and points")
    if not isinstance(write, CloseField):
        check_open(record)
    if isinstance(write, AddTile):
        checks.check_tile(record.opening, write.origin, write.image)
        scope.model.check_tile(write.image)
        channels = write.image[0, 0].size
        if record.image_channels not in (0, channels):
            raise InputError("bad_shape", f"tile has {channels} channels but earlier tiles had {record.image_channels}")
        return Intake(write, image_channels=channels)
    if isinstance(write, AddPoints):
        write = tidied(write, scope.start, record.opening)
        return Intake(write, len(write.yx), stored_bytes(write.data))
    if isinstance(write, SetMask | ExcludePixels):
        checks.check_mask(record.opening, write.bits)
    return Intake(write)


def tidied(write: AddPoints, start: StartRun, opening: OpenField) -> AddPoints:
    """With points at whole pixels, and their data in the type that is stored."""
    yx, data = checks.check_points(start, opening, write.yx, write.data)
    dwell_s = None if write.dwell_s is None else checks.check_dwells(write.dwell_s, len(yx))
    return replace(write, yx=yx, data=data, dwell_s=dwell_s)


def with_input(record: FieldRecord, intake: Intake) -> FieldRecord:
    write = intake.write
    before = record.received
    tiles = before.tiles + isinstance(write, AddTile)
    reflects = before.reflects | {write.client: write.seq}
    dwell_s = before.dwell_s
    unplanned = before.unplanned
    if isinstance(write, AddPoints):
        dwell_s += 0.0 if write.dwell_s is None else float(write.dwell_s.sum(dtype=float))
        unplanned += intake.points if write.unplanned else 0
    return replace(
        record,
        received=Progress(before.writes + 1, before.points + intake.points, tiles, reflects, dwell_s, unplanned),
        image_channels=intake.image_channels or record.image_channels,
        measured_bytes=record.measured_bytes + intake.measured_bytes,
        state=FieldState.CLOSING if isinstance(write, CloseField) else record.state,
    )


def memory_needed(record: FieldRecord, scope: RunScope, intake: Intake | None = None) -> int:
    """About the most that the field takes while it is in memory, with this intake and the rest of its call."""
    points = record.received.points
    measured_bytes = record.measured_bytes
    image_channels = record.image_channels
    if intake and isinstance(intake.write, AddPoints):
        coming = intake.points + max(0, intake.write.more_points)
        points += coming
        measured_bytes += intake.measured_bytes * coming // max(intake.points, 1)
    elif intake:
        image_channels = max(image_channels, intake.image_channels)
    pixels = record.opening.shape[0] * record.opening.shape[1]
    usual_points = int(_USUAL_POINTS * pixels)
    usual_bytes = usual_points * min(_USUAL_SPECTRUM_BYTES, 8 * len(scope.start.channels))
    # The array of measurements is held twice while it grows. The model allows for one float32 channel of the image.
    measurements = 2 * max(measured_bytes, usual_bytes)
    other_channels = 4 * pixels * max(0, image_channels - 1)
    return scope.model.bytes_needed(pixels, max(points, usual_points)) + measurements + other_channels
