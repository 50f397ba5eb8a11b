"""The table of mineral formulas and densities. A solid solution has one typical composition."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from semwire.errors import InputError

RESIN = "Resin"


@dataclass(frozen=True)
class Mineral:
    name: str
    formula: str
    density_g_cm3: float
    group: str
    starter: bool


@cache
def minerals() -> dict[str, Mineral]:
    """Every mineral of the table, by its name in lower case."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return {
            row["name"].casefold(): Mineral(
                row["name"], row["formula"], float(row["density"]), row["group"], row["starter"] == "yes"
            )
            for row in csv.DictReader(file)
        }


def mineral(name: str) -> Mineral:
    if name.casefold() not in minerals():
        raise InputError("unknown_mineral", f"no formula is known for {name!r}; see chemistry/minerals.csv")
    return minerals()[name.casefold()]
