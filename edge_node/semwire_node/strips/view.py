"""What peers see of a strip. Nothing here changes it."""

import numpy as np

from semwire.errors import InputError
from semwire.wire import limits
from semwire.wire.messages import AddLines, FieldInfo, GetPicture, Picture, Rows, identity_of
from semwire_node.engine.host import Address, Store
from semwire_node.engine.target import RunScope
from semwire_node.strips.band_store import StoredRows
from semwire_node.strips.record import StripRecord
from semwire_node.strips.window import assemble


def describe(record: StripRecord) -> FieldInfo:
    opening = record.opening
    shape = record.frontier.camera - opening.first_line, opening.width
    origin = opening.first_line, 0
    return FieldInfo(opening.field, shape, origin, record.state, record.received.points, True, identity_of(opening))


def rows_reply(record: StripRecord, scope: RunScope, stored: StoredRows, stopped: bool, ref: int) -> Rows:
    opening = record.opening
    labels = stored.runs.labels
    defects = stored.defects
    lookup = scope.classes.lookup()
    if lookup is not None:
        labels = lookup[labels]
        defects[:, 1] = lookup[defects[:, 1].astype(int)]
    return Rows(
        ref=ref,
        number=0,
        run=opening.run,
        field=opening.field,
        identity=identity_of(opening),
        width=opening.width,
        pixel_um=scope.start.pixel_um or 0.0,
        line_um=opening.line_um or scope.start.pixel_um or 0.0,
        revision=record.revision,
        state=record.state if stored.stop == record.final else "open",
        start=stored.stop - len(stored.flags),
        final=record.final,
        lines=record.frontier.camera,
        stopped=stopped,
        classes=scope.classes.classes(scope.model.classes),
        lengths=stored.runs.lengths,
        labels=labels,
        confidence=stored.runs.confidence,
        flags=stored.flags,
        defects=defects,
        error=record.error or stored.error,
    )


def picture(record: StripRecord, store: Store, query: GetPicture) -> Picture:
    lines = range(query.start, query.stop)
    most_lines = limits.FIELD_PIXELS // record.opening.width
    if not (0 < len(lines) <= most_lines and query.step > 0):
        raise InputError("too_large", f"ask for 1 to {most_lines} lines, at a step of 1 or more")
    blank = np.zeros((record.opening.width, record.image_channels), record.dtype or "uint8")
    image, _ = assemble(store.spanning(Address(query.run, query.field), AddLines, lines), lines, blank)
    return Picture(query.ref, image[:: query.step, :: query.step])
