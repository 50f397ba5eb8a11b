"""The table of minerals, alloys and ceramics. docs/phases.md explains its columns."""

import csv
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from semwire.errors import InputError
from semwire_node.chemistry.atoms import NUMBER
from semwire_node.chemistry.formulas import corners

RESIN = "Resin"
# Each step of commonness makes a mineral this much likelier before any spectrum is seen.
_ODDS_A_STEP = 4.0
# An element is essential if every composition in the range holds this share of the mass.
_ESSENTIAL = 0.012
# These only come along with cerium, and their lines hide among its own.
_WITH_CERIUM = ("La", "Pr", "Nd", "Sm")


@dataclass(frozen=True)
class Mineral:
    name: str
    formula: str
    """A typical composition."""
    density_g_cm3: float | None = None
    groups: tuple[str, ...] = ()
    """The widest first."""
    commonness: int = 4
    """From 1, rare, to 4, rock-forming. With 0 it is a variety or a polymorph that only a user can name."""
    ends: tuple[str, ...] = ()
    """Formulas whose blends make up its range, if that is wider than `formula`."""
    given_corners: np.ndarray | None = field(default=None, compare=False)
    """Its range as compositions, where no formula gives it."""

    @cached_property
    def corners(self) -> np.ndarray:
        if self.given_corners is not None:
            return self.given_corners
        return np.concatenate([corners(formula) for formula in self.ends or (self.formula,)])

    @cached_property
    def essential(self) -> np.ndarray:
        """By atomic number."""
        is_essential = self.corners.min(axis=0) > _ESSENTIAL
        if is_essential[NUMBER["Ce"]]:
            is_essential[[NUMBER[symbol] for symbol in _WITH_CERIUM]] = False
        return is_essential

    @property
    def log_prior(self) -> float:
        return self.commonness * float(np.log(_ODDS_A_STEP))


@cache
def minerals() -> dict[str, Mineral]:
    """Every row of the table, by its name in lower case."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return {
            row["name"].casefold(): Mineral(
                row["name"],
                row["formula"],
                float(row["density"]),
                tuple(filter(None, row["group"].split("/"))),
                int(row["commonness"]),
                tuple(filter(None, row["range"].split(" | "))),
            )
            for row in csv.DictReader(file)
        }


def mineral(name: str) -> Mineral:
    if name.casefold() not in minerals():
        raise InputError("unknown_mineral", f"no formula is known for {name!r}; see chemistry/minerals.csv")
    return minerals()[name.casefold()]


@cache
def nameable() -> tuple[Mineral, ...]:
    return tuple(each for each in minerals().values() if each.commonness)


def group_and_density(name: str) -> tuple[str | None, float | None]:
    """The widest group and the density of a mineral; or of a group, whose commoner members count for more."""
    if known := minerals().get(name.casefold()):
        return next(iter(known.groups), None), known.density_g_cm3
    members = [each for each in nameable() if name.casefold() in map(str.casefold, each.groups)]
    if not members:
        return None, None
    densities = [each.density_g_cm3 or 0.0 for each in members]
    return members[0].groups[0], round(np.average(densities, weights=np.exp([m.log_prior for m in members])), 2).item()
