"""Which models can map a strip, and which input a strip takes."""

from dataclasses import replace

from semwire.errors import InputError
from semwire.wire import checks, limits
from semwire.wire.messages import AddLines, AddProfiles, CloseField, FieldWrite, Refine, StartRun
from semwire_node.engine.target import RunScope
from semwire_node.inference.model import Model
from semwire_node.inference.trained import TrainedModel
from semwire_node.strips.record import StripRecord


def for_strips(model: Model) -> tuple[TrainedModel, int]:
    """The model, and how many rows a label looks ahead. Raises if its work cannot be cut into bands."""
    if not isinstance(model, TrainedModel):
        raise InputError(
            "model_mismatch", "this model maps fields only; for strips, serve with --model timber or your own"
        )
    manifest = model.bundle.manifest
    if model.takes_points and model.network.kind != "values":
        raise InputError("model_mismatch", f"model {manifest.name} needs counts, and a strip's profiles are values")
    halo = manifest.halo_px(model.takes_points)
    if halo is None or halo + manifest.unit_px > limits.HALO_LINES:
        raise InputError(
            "model_mismatch",
            f"model {manifest.name} looks further than {limits.HALO_LINES} lines, so no row of a strip would be "
            "final; train it with a graph.reach_px",
        )
    return model, halo


def checked(write: FieldWrite, record: StripRecord, scope: RunScope) -> FieldWrite:
    """The write as it is to be recorded. Raises if it must be refused."""
    name = record.opening.field
    if isinstance(write, CloseField):
        return write
    if isinstance(write, Refine):
        raise InputError("bad_value", f"{name} is a strip, and stages run on fields")
    if record.closing:
        raise InputError("field_closed", f"strip {name} is closed; open a new strip for more input")
    if isinstance(write, AddLines):
        _check_lines(write, record, scope.model)
        _check_span(range(write.line, write.line + len(write.image)), record.frontier.camera, name)
        return write
    if isinstance(write, AddProfiles):
        write = tidied(write, scope.start)
        offset = record.opening.laser_offset[0]
        span = range(int(write.lines.min()) + offset, int(write.lines.max()) + offset + 1)
        _check_span(span, max(record.frontier.camera, record.frontier.laser), name)
        return write
    raise InputError("bad_value", f"{name} is a strip; it takes lines and profiles, not {type(write).__name__}")


def tidied(write: AddProfiles, start: StartRun) -> AddProfiles:
    lines, x, values = checks.check_profiles(start, write.lines, write.x, write.values)
    return replace(write, lines=lines, x=x, values=values)


def lines_covered(write: AddLines) -> range:
    """For the journal, which stores a write before it is checked."""
    return range(write.line, write.line + min(len(write.image), limits.LINE))


def profiles_covered(write: AddProfiles) -> range:
    """As `lines_covered`, in the laser's own line numbers."""
    if write.lines.dtype.kind == "f" or not write.lines.size:
        return range(0)
    return range(int(write.lines.min()), min(int(write.lines.max()), limits.LINE) + 1)


def _check_lines(write: AddLines, record: StripRecord, model: Model) -> None:
    opening = record.opening
    checks.check_lines(opening.field, opening.width, write.line, write.image)
    model.check_tile(write.image)
    if record.dtype not in ("", write.image.dtype.name):
        raise InputError("bad_dtype", f"lines are {write.image.dtype} but earlier ones were {record.dtype}")
    if write.line < opening.first_line:
        raise InputError(
            "outside_field", f"line {write.line} is before strip {opening.field}'s first, {opening.first_line}"
        )


def _check_span(span: range, head: int, name: str) -> None:
    if len(span) > limits.WRITE_LINES or span.start > head + limits.JUMP_LINES:
        raise InputError(
            "too_large",
            f"lines {span.start}-{span.stop} came when strip {name} was at line {head}; a write spans up to "
            f"{limits.WRITE_LINES} lines and skips up to {limits.JUMP_LINES}. Check the encoder, or first_line",
        )
