"""Files as labs and instruments save them. Each reader gives `Contents`, and `read` makes a `Specimen` of those."""

import errno
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from semwire.errors import InputError, SemwireError
from semwire.wire import limits
from semwire_node.instruments.readers.contents import Contents, Given, Unreadable
from semwire_node.instruments.readers.preparing import as_specimen
from semwire_node.instruments.specimen import Specimen
from semwire_node.registry import Registry

__all__ = ["MAP_SUFFIXES", "SPECTRUM_SUFFIXES", "Given", "as_name", "read", "read_map"]

_MAP_READERS = {
    ".bcf": "bruker:read_bcf",
    ".spd": "edax:read_spd",
    ".pts": "jeol:read_pts",
    ".elid": "phenom:read_elid",
    ".rpl": "ripple:read_ripple",
    ".h5oina": "h5oina:read_h5oina",
    ".hspy": "signals:read_signals",
    ".npz": "npz:read_npz",
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xlsx"), "points:read_points"),
}
_SPECTRUM_READERS = {
    ".msa": "emsa:read_emsa",
    ".emsa": "emsa:read_emsa",
    ".spx": "bruker:read_spx",
    ".spc": "edax:read_spc",
    **dict.fromkeys((".eds", ".hspy"), "signals:read_signals"),
}
_IMAGE_READERS = {
    **dict.fromkeys((".tif", ".tiff", ".png", ".bmp", ".jpg", ".jpeg"), "images:read_image"),
    **dict.fromkeys((".img", ".map"), "signals:read_signals"),
}
_FOLDER_READERS = {"MinDif": "mindif:read_mindif", "element maps": "windows:read_element_maps"}
_FILE_READERS = _MAP_READERS | _SPECTRUM_READERS | _IMAGE_READERS
_READERS = Registry[Callable[[Path, Given], Contents]](
    "reader", {kind: f"{__name__}.{address}" for kind, address in (_FILE_READERS | _FOLDER_READERS).items()}
)
MAP_SUFFIXES = tuple(_MAP_READERS)
SPECTRUM_SUFFIXES = tuple(_SPECTRUM_READERS)
_COMPANIONS = {".raw": "its .rpl file", ".ipr": "its .spd file", ".hdr": "its image", ".xml": "its MinDif folder"}
_LIBRARIES = ("rsciio", "tifffile", "PIL")
# These say that the file may be read later, and not that it is damaged.
_PASSING_ERRORS = (errno.EACCES, errno.EPERM, errno.EAGAIN, errno.EBUSY, errno.EIO, errno.ESTALE, errno.ETIMEDOUT)
_NOTHING_GIVEN = Given()


def read(path: Path, given: Given = _NOTHING_GIVEN) -> Specimen:
    image = _contents(given.image, Given()) if given.image else None
    contents = _contents(path, given)
    with _naming_faults(path):
        return as_specimen(as_name(path.resolve().name if path.is_dir() else path.stem), contents, given, image)


def read_map(path: Path, given: Given = _NOTHING_GIVEN) -> Specimen:
    """A specimen that has points to measure, or else a phase map."""
    specimen = read(path, given)
    if not specimen.channels and specimen.labels is None:
        raise InputError("bad_file", f"{path} is an image with no spectra; give a map or a table, with --image {path}")
    if specimen.shape == (1, 1):
        raise InputError("bad_file", f"{path} is a single spectrum, not a map; use it with --library")
    return specimen


def as_name(text: str) -> str:
    """A file's name as a run's or a field's, which can hold no odd spaces or control characters."""
    return "".join(letter if letter.isprintable() else " " for letter in text)[: limits.NAME_CHARS]


def _contents(path: Path, given: Given) -> Contents:
    path.stat()
    kind = path.suffix.lower()
    if path.is_dir():
        kind = "MinDif" if (path / "fields.xml").exists() else "element maps"
    with _naming_faults(path), _library_warnings() as heard:
        if kind in _COMPANIONS:
            raise Unreadable(f"this is part of a set; give {_COMPANIONS[kind]} instead")
        if kind not in _READERS:
            raise Unreadable(f"semwire reads folders and {', '.join(_FILE_READERS)} files")
        contents = _READERS[kind](path, given)
    contents.notes += [f"the reading library warns: {' '.join(text.split())}" for text in dict.fromkeys(heard)]
    return contents


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except SemwireError:
        raise
    except ImportError as error:
        raise InputError(
            "no_extra", f"reading {path} needs {error.name}; install semwire with its [formats] extra"
        ) from None
    except Exception as error:  # each format's library has its own ways of failing on a damaged file
        if isinstance(error, OSError) and error.errno in _PASSING_ERRORS:
            raise
        cause = f"it is damaged or cut short ({type(error).__name__}: {error})"
        if isinstance(error, Unreadable):
            cause = str(error)
        elif isinstance(error, FileNotFoundError):
            cause = f"{error.filename} is missing"
        elif isinstance(error, MemoryError):
            cause = "this format is decoded whole, and it does not fit in memory"
        raise InputError("bad_file", f"cannot use {path}: {' '.join(cause.split())}") from None


class _Listener(logging.Handler):
    def __init__(self, heard: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._heard = heard

    def emit(self, record: logging.LogRecord) -> None:
        self._heard.append(record.getMessage())


@contextmanager
def _library_warnings() -> Iterator[list[str]]:
    """What the libraries say about the file, and not about their own future, in place of printing it."""
    heard: list[str] = []
    listener = _Listener(heard)
    loggers = [logging.getLogger(name) for name in _LIBRARIES]
    for logger in loggers:
        logger.handlers = [listener]
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield heard
    finally:
        for logger in loggers:
            logger.removeHandler(listener)
    heard += [str(each.message) for each in caught if each.category in (UserWarning, RuntimeWarning)]
