"""The phases' compositions as a table."""

from collections.abc import Sequence

import numpy as np

from semwire.mineralogy import Table
from semwire.wire.messages import Phase
from semwire_node.chemistry.atoms import NUMBER


def composition_table(phases: Sequence[Phase], with_errors: bool = True) -> Table:
    """wt% by element, and with errors also by oxide. A cell is empty where nothing was found or can be known."""
    table = {
        "phase": np.array([phase.id for phase in phases], int),
        "name": np.array([phase.name for phase in phases], str),
        "group": np.array([phase.group or "" for phase in phases], str),
    }

    def column(figures: str, key: str) -> np.ndarray:
        return np.array([(getattr(phase, figures) or {}).get(key, np.nan) for phase in phases], float)

    for symbol in sorted({symbol for phase in phases for symbol in phase.wt_pct or ()}, key=NUMBER.__getitem__):
        table[f"{symbol} wt%"] = column("wt_pct", symbol)
        if with_errors:
            table[f"{symbol} sd"] = column("wt_pct_sd", symbol)
    if with_errors:
        for oxide in dict.fromkeys(key for phase in phases for key in phase.oxide_wt_pct or () if key not in NUMBER):
            table[f"{oxide} wt%"] = column("oxide_wt_pct", oxide)
        table["caveats"] = np.array(["; ".join(phase.caveats) for phase in phases], str)
    return table
