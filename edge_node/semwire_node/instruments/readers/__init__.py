"""Files as labs and instruments save them. `read` gives every kind as a `Specimen`."""

from pathlib import Path

from semwire.errors import InputError, SemwireError
from semwire_node.instruments.readers import h5oina, images, mindif, npz, points, vendor, windows
from semwire_node.instruments.specimen import Specimen

_READERS = {
    ".npz": npz.read_npz,
    ".h5oina": h5oina.read_h5oina,
    **dict.fromkeys(vendor.PLUGINS, vendor.read_vendor),
    **dict.fromkeys(images.SUFFIXES, images.read_image),
}
_COMPANIONS = {".raw": "its .rpl file", ".ipr": "its .spd file", ".hdr": "its image", ".xml": "its MinDif folder"}
SUFFIXES = (*_READERS, *points.SUFFIXES)


def read(path: Path, image: Path | None = None, pixel_um: float | None = None) -> Specimen:
    """`image` goes with a table of points; `pixel_um` is for files that give no scale, or a wrong one."""
    path.stat()
    suffix = path.suffix.lower()
    if image and suffix not in points.SUFFIXES:
        raise InputError("bad_value", f"a separate image goes only with a table of points, and {path} is none")
    try:
        if path.is_dir():
            specimen = mindif.read_mindif(path) if (path / "fields.xml").exists() else windows.read_element_maps(path)
        elif suffix in points.SUFFIXES:
            specimen = points.read_points(path, image, pixel_um)
        elif suffix in _READERS:
            specimen = _READERS[suffix](path)
        elif suffix in _COMPANIONS:
            raise ValueError(f"this is part of a set; give {_COMPANIONS[suffix]} instead")
        else:
            raise ValueError(f"semwire reads folders and {', '.join(SUFFIXES)} files")
    except (SemwireError, PermissionError):
        raise
    except ImportError as error:
        raise InputError(
            "no_extra", f"reading {path} needs {error.name}; install semwire with its [formats] extra"
        ) from None
    except Exception as error:  # each format's library has its own ways of failing on a damaged file
        cause = (
            str(error) if type(error) is ValueError else f"it is damaged or cut short ({type(error).__name__}: {error})"
        )
        raise InputError("bad_file", f"cannot use {path}: {' '.join(cause.split())}") from None
    return specimen.scaled(pixel_um)


def read_map(path: Path, image: Path | None = None, pixel_um: float | None = None) -> Specimen:
    """A specimen that has both an image and points to measure."""
    specimen = read(path, image, pixel_um)
    if not specimen.channels:
        raise InputError("bad_file", f"{path} is an image with no spectra; give a table of points, with --image {path}")
    if specimen.shape == (1, 1):
        raise InputError("bad_file", f"{path} is a single spectrum, not a map; use it with --library")
    return specimen
