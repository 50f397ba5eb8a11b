"""What the page asks of the worker. Each thread that runs these has a connection of its own."""

import io
import tempfile
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import semwire
from semwire.errors import InputError
from semwire.maps.placing import placed_points
from semwire.wire.messages import AddPoints, AddTile, Channels
from semwire_node.arrays import complete
from semwire_node.chemistry.analysis import Analyser
from semwire_node.chemistry.assay import assay
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.detector_fit import guess_beam_kv
from semwire_node.chemistry.emission import main_line_kev
from semwire_node.inference.inputs import unit_image
from semwire_node.reports.report import write_report


class Connections:
    def __init__(self, endpoint: str, key: Path | None) -> None:
        self.endpoint = endpoint
        self.key = key
        self._own = threading.local()

    def call[T](self, query: Callable[[semwire.Worker], T], timeout_s: float) -> T:
        if not hasattr(self._own, "worker"):
            self._own.worker = semwire.connect(self.endpoint, key=self.key, timeout_s=1.5)
        worker: semwire.Worker = self._own.worker
        worker.timeout_s = timeout_s
        try:
            return query(worker)
        except semwire.WorkerTimeout, semwire.WorkerError:
            del self._own.worker
            worker.abandon()
            raise


def status(worker: semwire.Worker) -> dict[str, Any]:
    return {"model": worker.model, "read_only": worker.read_only, "values": worker.status()}


def _grey(tile: np.ndarray) -> np.ndarray:
    """Three channels are taken for colours. Of any other number, the first is the one to look at."""
    image = unit_image(tile)
    return image.mean(axis=2) if image.shape[2] == 3 else image[..., 0]


def image_png(
    worker: semwire.Worker, run: str, name: str, span: tuple[float, float] | None
) -> tuple[bytes, tuple[float, float]]:
    """The field's image, with `span` as black to white, and that span; if none is given, one that suits it."""
    field = worker.run(run).field(name)
    grey = np.zeros(field.shape, np.float32)
    scanned = np.zeros(field.shape, bool)
    for tile in field.inputs(AddTile):
        assert isinstance(tile, AddTile)
        window = tuple(slice(start, start + size) for start, size in zip(tile.origin, tile.image.shape, strict=False))
        grey[window] = _grey(tile.image)
        scanned[window] = True
    low, high = span or np.percentile(grey[scanned][::7] if scanned.any() else [0], [0.5, 99.7])
    shown = np.clip((grey - low) / max(high - low, 1e-9), 0, 1) * scanned * 255
    buffer = io.BytesIO()
    Image.fromarray(shown.astype(np.uint8)).save(buffer, "png", compress_level=1)
    return buffer.getvalue(), (float(low), float(high))


def lines_jpeg(worker: semwire.Worker, run: str, name: str, start: int, stop: int, step: int) -> bytes:
    """Lines of a strip, each as a column."""
    strip = worker.run(run).strip(semwire.FieldInfo(name, (0, 0), (0, 0), "", 0, strip=True))
    image = unit_image(strip.picture(start, stop, step)).swapaxes(0, 1)
    buffer = io.BytesIO()
    shown = image if image.shape[2] == 3 else image.mean(axis=2)
    Image.fromarray((255 * shown.clip(0, 1)).astype(np.uint8)).save(buffer, "jpeg", quality=85)
    return buffer.getvalue()


def spectrum(worker: semwire.Worker, run_name: str, phase: int, at: tuple[str, int, int] | None) -> dict[str, Any]:
    """A phase's summed spectrum, or that of the point measured `at` a pixel of a field's map."""
    run = worker.run(run_name)
    entry = next((entry for entry in run.phases() if entry.phase.id == phase), None)
    if entry is None:
        raise InputError("unknown_phase", f"phase {phase} is no longer in the map")
    counts = entry.spectrum
    if at:
        counts = np.zeros_like(counts)
        name, y, x = at
        field = run.field(name)
        for rows, columns, data in placed_points(field.inputs(AddPoints), field.result().registration, field.shape):
            counts += data[(rows == y) & (columns == x)].sum(axis=0)
    return _plot(run.info().channels, counts, entry.phase.elements) | {"points": 1 if at else entry.points}


def _plot(channels: Channels, counts: np.ndarray, elements: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(channels, semwire.EnergyAxis):
        return {"x": channels, "y": counts.tolist(), "peaks": []}
    energies = channels.centres_kev
    shown = (energies > 0.15) & (energies < 13)
    elements = elements or _elements_in(counts, channels)
    lines = {symbol: line for symbol in elements if (line := main_line_kev(symbol))}
    peaks = [
        (symbol, line, counts[np.abs(energies - line) < 0.05 + channels.step_kev].max(initial=0))
        for symbol, line in lines.items()
    ]
    return {"x": energies[shown].round(4).tolist(), "y": counts[shown].tolist(), "peaks": peaks}


def _elements_in(counts: np.ndarray, axis: semwire.EnergyAxis) -> tuple[str, ...]:
    """For a trained class, which lists none."""
    analyser = Analyser(axis, guess_beam_kv(counts, axis), Detector())
    return assay(complete(analyser.analyse(counts))[0], ()).elements if analyser.is_usable else ()


def edit(worker: semwire.Worker, run_name: str, action: str, phase: int, value: Any) -> None:
    run = worker.run(run_name)
    if action == "rename":
        run.rename(phase, value or None)
    elif action == "merge":
        run.merge(phase, into=value)
    elif action == "unmerge":
        run.unmerge(phase)
    else:
        raise InputError("bad_value", f"there is no action {action!r:.40}")


def report_zip(worker: semwire.Worker, run: str) -> bytes:
    buffer = io.BytesIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        write_report(worker.run(run), Path(folder))
        for file in sorted(Path(folder).rglob("*.*")):
            archive.write(file, file.relative_to(folder))
    return buffer.getvalue()
