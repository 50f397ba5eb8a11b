"""EMSA/MAS spectra. The text is put into the one form that RosettaSciIO reads rightly."""

import io
import re
from importlib import import_module
from pathlib import Path

from semwire_node.instruments.readers import signals
from semwire_node.instruments.readers.contents import Contents, Given, Unreadable
from semwire_node.instruments.readers.tables import ascii_lines

_KEYWORD = re.compile(r"#\s*([^:]*?)\s*:\s*(.*)")
# Only these bear on the spectrum. The library fails on many a vendor's way of writing the others.
_USED = ("DATATYPE", "XUNITS", "XPERCHAN", "OFFSET", "SIGNALTYPE", "BEAMKV")
_NUMBERS = ("XPERCHAN", "OFFSET", "BEAMKV", "NPOINTS")
_DECIMAL_COMMA = re.compile(r"(\d+),(\d+)")


def read_emsa(path: Path, given: Given) -> Contents:
    # The standard allows only ASCII, so other bytes are in titles and comments, where they do no harm.
    lines = ascii_lines(path, given.encoding)
    header, data = _parts(lines)
    if not {"NPOINTS", "SPECTRUM"} <= header.keys():
        raise Unreadable("it has no #NPOINTS or no #SPECTRUM line; is it EMSA, and is its --encoding right?")
    header["DATATYPE"] = header.get("DATATYPE", "Y").upper()
    header["SIGNALTYPE"] = header.get("SIGNALTYPE", "").upper()
    per_channel = 2 if header["DATATYPE"] == "XY" else 1
    promised = int(float(header["NPOINTS"]))
    # A comma parts values or marks decimals, and the number of values shows which.
    readings = [re.findall(r"[^\s,;]+", text) for text in (data, _DECIMAL_COMMA.sub(r"\1.\2", data))]
    values = min(readings, key=lambda values: abs(len(values) - per_channel * promised))
    channels, rest = divmod(len(values), per_channel)
    if channels < promised or rest:
        raise Unreadable(f"it holds {channels} channels but #NPOINTS is {promised}; is it cut short?")
    plain = [f"#{key}: {header[key]}" for key in _USED if header.get(key)]
    plain += ["#SPECTRUM: ", *(", ".join(values[i : i + per_channel]) for i in range(0, len(values), per_channel))]
    (signal,) = import_module("rsciio.msa").parse_msa_string(io.StringIO("\n".join(plain)))
    contents = signals.spectra_of(signal)
    contents.beam_kv = float(header.get("BEAMKV") or 0)
    if per_channel == 1 and not float(header.get("XPERCHAN") or 0):
        contents.channels = None
    if channels > promised:
        contents.notes.append(f"it holds {channels} channels though #NPOINTS is {promised}; all are read")
    return contents


def _parts(lines: list[str]) -> tuple[dict[str, str], str]:
    """The header by keyword, and the text of the values."""
    header: dict[str, str] = {}
    data = []
    for line in map(str.strip, lines):
        if not line.startswith("#"):
            if "SPECTRUM" in header:
                data.append(line)
        elif line[1:].strip().upper().startswith("ENDOFDATA"):
            break
        elif found := _KEYWORD.fullmatch(line):
            key = found[1].partition("-")[0].strip().upper()  # a unit may follow, as in BEAMKV -kV
            header[key] = _as_number(key, found[2]) if key in _NUMBERS else found[2]
    return header, "\n".join(data)


def _as_number(key: str, text: str) -> str:
    found = re.match(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?: ?[Ee][-+]?\d+)?", text)
    if text and not found:
        raise Unreadable(f"#{key} is {text!r}, which is no number")
    return found[0].replace(",", ".").replace(" ", "") if found else ""
