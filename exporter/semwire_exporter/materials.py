"""Measured spectra of known materials, and which of those are kept for scoring."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from semwire.wire.messages import EnergyAxis
from semwire_node.instruments.readers.npz import energy_axis

# Standards that are the same material as a mineral.
_OTHER_NAMES = {"SiO2": "Quartz"}
# Carbon's lines need a standard, and it is never scored.
_NEVER_SCORED = {"C"}


@dataclass(frozen=True, eq=False)
class Measured:
    material: str
    kind: str
    """`standard`, `mineral` or `glass`."""
    counts: np.ndarray
    axis: EnergyAxis
    beam_kv: float
    dose_na_s: float
    wt_pct: dict[str, float]
    """Empty if it is not known. A few materials give oxides."""


class Materials:
    """Line strengths are fitted to `standards` alone. Every other mineral and glass is `scored`, and fits nothing."""

    def __init__(self, path: Path) -> None:
        with np.load(path) as archive:
            arrays = dict(archive)
        axis = energy_axis(arrays["channels"])
        self.all = [
            Measured(
                _OTHER_NAMES.get(name, name),
                str(arrays["kind"][row]),
                arrays["spectra"][row].astype(float),
                axis,
                float(arrays["beam_kv"][row]),
                float(arrays["live_s"][row] * arrays["probe_na"][row]),
                {
                    str(key): float(wt)
                    for key, wt in zip(arrays["elements"], arrays["wt_pct"][row], strict=True)
                    if wt > 0
                },
            )
            for row, name in enumerate(arrays["classes"][arrays["labels"]].tolist())
        ]
        specimens = [sorted({each.material for each in self.all if each.kind == kind}) for kind in ("mineral", "glass")]
        scored = {name for names in specimens for name in names[1::2]}
        not_standards = {name for names in specimens for name in names} - _NEVER_SCORED
        self.standards = [each for each in self.all if each.kind == "standard" and each.material not in not_standards]
        self.scored = [each for each in self.all if each.kind != "standard" and each.material in scored]
        self.for_training = [each for each in self.all if each.material not in scored]
