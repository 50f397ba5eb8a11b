"""What element windows would count on each mineral, up to sensitivities that are not known."""

import re
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from semwire_node.chemistry.atoms import DETECTABLE, NUMBER, NUMBERS, as_composition, backscatter
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.emission import emission_of
from semwire_node.chemistry.minerals import Mineral

_LINE = r"(?:[ _-]*(?:[KLM](?:[abαβ]\d?(?:[_,]\d)?| series)?|counts|cts))*"
# One letter is tried first where a line follows with a space, as in "N K".
_WINDOW = re.compile(rf"\s*({'|'.join(sorted(DETECTABLE, key=len, reverse=True))}){_LINE}\s*", re.IGNORECASE)
_TYPICAL_ROCK = {"O": 45, "Al": 9, "Si": 25, "Ca": 5, "Fe": 10, "Mg": 3, "K": 3}
_WIDTH_SIGMAS = 5.0
_DRAWS_A_CORNER = 10
_MOST_DRAWS = 80


def window_element(name: str) -> int | None:
    """The atomic number that a channel such as `Si`, `fe` or `Ca Ka` counts."""
    found = _WINDOW.fullmatch(name)
    return NUMBER[found[1].capitalize()] if found else None


class Signals(NamedTuple):
    """Each row is a composition, and each column a window."""

    lines: np.ndarray
    continuum: np.ndarray
    backscatter: np.ndarray


class Draws(NamedTuple):
    """Compositions from all over the ranges of some minerals."""

    signals: Signals
    compositions: np.ndarray
    minerals: np.ndarray
    """The index of each one's mineral."""
    log_priors: np.ndarray
    """Of each one's mineral."""
    log_shares: np.ndarray
    """Of its mineral's range."""


class WindowModel:
    def __init__(self, channels: Sequence[str], beam_kv: float | None) -> None:
        self._emission = emission_of(beam_kv, Detector())
        numbers = [window_element(name) for name in channels]
        usable = [number is not None and self._emission.main_lines[number] >= 0 for number in numbers]
        self.columns = np.flatnonzero(usable)
        """The channels that count an element. The other arrays follow this one."""
        self.numbers = np.array([numbers[column] for column in self.columns], int)
        self._lines = self._emission.main_lines[self.numbers]
        self.line_kev = self._emission.line_kev[self._lines]
        rock = as_composition(_TYPICAL_ROCK)
        energies = self._emission.continuum_kev
        per_kev = np.interp(self.line_kev, energies, self._emission.continuum(rock)) / (energies[1] - energies[0])
        self._continuum = per_kev * _WIDTH_SIGMAS * Detector().sigma_kev(self.line_kev) / (rock @ NUMBERS)
        self.typical_yields = self.yields(rock)

    def yields(self, matrix: np.ndarray) -> np.ndarray:
        return self._emission.line_yields(matrix, self._lines)

    def signals(self, compositions: np.ndarray) -> Signals:
        """For compositions that are alike enough to share a matrix."""
        lines = compositions[:, self.numbers] * self.yields(compositions.mean(axis=0))
        return Signals(lines, (compositions @ NUMBERS)[:, None] * self._continuum, backscatter(compositions))

    def draw(self, minerals: Sequence[Mineral]) -> Generator[int, None, Draws]:
        rng = np.random.default_rng(0)
        drawn = []
        signals = []
        for mineral in minerals:
            corners = mineral.corners
            count = min(_MOST_DRAWS, _DRAWS_A_CORNER * (len(corners) - 1) * mineral.commonness // 3) or 1
            drawn.append(rng.dirichlet(np.full(len(corners), 0.6), count) @ corners)
            signals.append(self.signals(drawn[-1]))
            yield 3000
        counts = np.array([len(each) for each in drawn])
        log_priors = np.array([mineral.log_prior for mineral in minerals])
        return Draws(
            Signals(*map(np.concatenate, zip(*signals, strict=True))),
            np.concatenate(drawn).astype(np.float32),
            np.repeat(np.arange(len(minerals)), counts),
            np.repeat(log_priors, counts),
            np.repeat(-np.log(counts), counts),
        )
