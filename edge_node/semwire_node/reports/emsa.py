"""A spectrum as an EMSA/MAS file."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import numpy as np

from semwire.wire.messages import EnergyAxis


def write_emsa(
    path: Path, title: str, counts: np.ndarray, axis: EnergyAxis, beam_kv: float | None, about: Mapping[str, str]
) -> None:
    now = datetime.now()
    header = {
        "FORMAT": "EMSA/MAS Spectral Data File", "VERSION": "1.0", "TITLE": title[:64],
        "DATE": now.strftime("%d-%b-%Y").upper(), "TIME": now.strftime("%H:%M"), "OWNER": "semwire",
        "NPOINTS": len(counts), "NCOLUMNS": 1, "XUNITS": "eV", "YUNITS": "counts", "DATATYPE": "Y",
        "XPERCHAN": f"{axis.step_kev * 1000:.9g}", "OFFSET": f"{axis.offset_kev * 1000:.9g}", "SIGNALTYPE": "EDS",
        **({"BEAMKV": beam_kv} if beam_kv else {}),
        **{f"#{key.upper()}": value for key, value in about.items()},
        "SPECTRUM": "",
    }  # fmt: skip
    # Readers split a line at every ": ", so a value must not hold one.
    lines = [f"#{key:<12}: {str(value).replace(': ', ' ')}" for key, value in header.items()]
    lines += [f"{count:.0f}," for count in counts]
    path.write_text("\n".join([*lines, "#ENDOFDATA   : ", ""]), encoding="latin-1", errors="replace", newline="\r\n")
