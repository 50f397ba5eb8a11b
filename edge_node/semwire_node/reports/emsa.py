"""A spectrum as an EMSA/MAS file, by ISO 22029."""

import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from unicodedata import normalize

import numpy as np

from semwire.wire.messages import EnergyAxis

_VALUE_CHARS = 64
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")


def write_emsa(
    path: Path, title: str, counts: np.ndarray, axis: EnergyAxis, beam_kv: float | None, about: Mapping[str, str]
) -> None:
    """The required keywords come first, in the standard's order, and our own last."""
    now = datetime.now()
    header = {
        "FORMAT": "EMSA/MAS Spectral Data File", "VERSION": "TC202v2.0", "TITLE": title,
        "DATE": f"{now.day:02}-{_MONTHS[now.month - 1]}-{now.year}", "TIME": now.strftime("%H:%M"), "OWNER": "semwire",
        "NPOINTS": _real(len(counts)), "NCOLUMNS": _real(1), "XUNITS": "eV", "YUNITS": "counts", "DATATYPE": "Y",
        "XPERCHAN": _real(axis.step_kev * 1000), "OFFSET": _real(axis.offset_kev * 1000), "SIGNALTYPE": "EDS",
        **({"BEAMKV": _real(beam_kv)} if beam_kv else {}),
        **{f"#{key.upper()}": value for key, value in about.items()},
        "SPECTRUM": "Spectral data start here",
    }  # fmt: skip
    lines = [_keyword_line(key, value) for key, value in header.items()]
    lines += [f"{_real(count)}," for count in counts]
    lines += [_keyword_line("ENDOFDATA", "Spectral data end here"), ""]
    path.write_text("\n".join(lines), encoding="ascii", newline="\r\n")


def _real(number: float) -> str:
    """It always has a decimal point."""
    return np.format_float_positional(float(number), 6, trim=".")


def _keyword_line(key: str, value: str) -> str:
    """Only printable ASCII is allowed. Some readers split a line at every ": ", so a value holds none."""
    unaccented = re.sub("[\u0300-\u036f]", "", normalize("NFKD", value))
    return f"#{key:<12}: {re.sub('[^ -~]', '?', unaccented).replace(': ', ' ')[:_VALUE_CHARS]}"
