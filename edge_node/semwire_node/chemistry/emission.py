"""The spectrum that a polished specimen gives, from its composition."""

from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from semwire_node.chemistry import matrix
from semwire_node.chemistry.atoms import (
    CARBON,
    CONTINUUM_KEV,
    CONTINUUM_STEP_KEV,
    K_SHELL,
    NUMBER,
    NUMBERS,
    XrayTable,
    xray_table,
)
from semwire_node.chemistry.detector import Detector

ASSUMED_KV = 20.0
_MAPPING_KV = 15.0
# 20 nm of evaporated carbon.
USUAL_COAT_G_CM2 = 4e-6
# A shell is used for amounts only if the beam has this many times its energy.
_LEAST_OVERVOLTAGE = 1.5
_CONTINUUM_EXPONENT = 0.9


class Emission:
    """This gives the counts for each nA s under one beam, before the detector spreads them over its channels."""

    def __init__(self, beam_kv: float, window: float, takeoff_deg: float, table: XrayTable) -> None:
        self.beam_kv = beam_kv
        self.table = table
        self.lines = np.flatnonzero(table.edge_kev * 1.05 < beam_kv)
        """The table's lines that the beam excites. The other arrays of lines follow this one."""
        self.numbers = table.line_numbers[self.lines]
        self.shells = table.line_shells[self.lines]
        self.line_kev = table.line_kev[self.lines]
        self.continuum_kev = CONTINUUM_KEV[beam_kv > CONTINUUM_KEV * 1.002]
        detector = Detector(window=window)
        self._cosecant = 1 / np.sin(np.radians(takeoff_deg))
        self._edge_kev = table.edge_kev[self.lines]
        self._exponents = matrix.cross_section_exponents(self.shells, self.numbers)
        self._line_absorption = table.line_absorption[:, self.lines]
        self._weights = table.line_weights[self.lines] * detector.efficiency(self.line_kev, table)
        self._weights /= table.masses[self.numbers]
        self._continuum_weights = table.continuum_weights[: len(self.continuum_kev)] * CONTINUUM_STEP_KEV
        self._continuum_weights *= detector.efficiency(self.continuum_kev, table)
        self.main_lines = self._choose_main_lines()
        """By atomic number: the line from which its amount is read, or -1."""
        k_lines = self._strongest(self.shells == K_SHELL)
        self._k_alphas = np.where(k_lines >= 0, self.lines[k_lines], -1)

    def line_yields(self, composition: np.ndarray, lines: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The counts of these lines in this matrix, for each unit of their element's mass fraction."""
        curves = self._curves(composition, lines)
        emerging = curves.emerging(composition @ self._line_absorption[:, lines] * self._cosecant)
        raised = matrix.fluorescence(composition, self.table, self._k_alphas, self.beam_kv, self._cosecant)
        raised = np.where(self.shells[lines] == K_SHELL, raised[self.numbers[lines]], 1)
        return self._weights[lines] * curves.cross_section * emerging * raised

    def coat_counts(self, composition: np.ndarray) -> float:
        """The counts of carbon's line from the usual coat on this specimen."""
        line = self.main_lines[[CARBON]]
        curves = self._curves(composition, line)
        return float((self._weights[line] * curves.cross_section * curves.surface)[0] * USUAL_COAT_G_CM2)

    def line_counts(self, composition: np.ndarray) -> np.ndarray:
        counts = np.zeros(len(self.lines))
        present = np.flatnonzero(composition[self.numbers])
        counts[present] = self.line_yields(composition, present) * composition[self.numbers[present]]
        counts[self.main_lines[CARBON]] += self.coat_counts(composition)
        return counts

    def continuum(self, composition: np.ndarray) -> np.ndarray:
        """At each of `continuum_kev`: Kramers' law, with the exponent of Small and others (1987)."""
        energy_kev = self.continuum_kev
        curves = matrix.depth_curves(composition, self.table.masses, self.beam_kv, energy_kev, _CONTINUUM_EXPONENT)
        absorption = composition @ self.table.continuum_absorption[:, : len(energy_kev)]
        # Weighted by mass, heavy atoms among light ones would count for too much.
        shares = composition / self.table.masses * NUMBERS**0.7
        made = shares @ NUMBERS / shares.sum() * (self.beam_kv / energy_kev - 1) ** (0.00599 * self.beam_kv + 1.05)
        return self._continuum_weights * made * curves.emerging(absorption * self._cosecant) / curves.area

    def _curves(self, composition: np.ndarray, lines: np.ndarray | slice) -> matrix.DepthCurves:
        edges = self._edge_kev[lines], self._exponents[lines]
        return matrix.depth_curves(composition, self.table.masses, self.beam_kv, *edges)

    def _choose_main_lines(self) -> np.ndarray:
        """The strongest line of the deepest shell that is well excited, for those are absorbed least."""
        chosen = self._strongest(np.ones(len(self.lines), bool))
        for shell in sorted(set(self.shells), reverse=True):
            strongest = self._strongest(self.shells == shell)
            is_good = (strongest >= 0) & (self._edge_kev[strongest] * _LEAST_OVERVOLTAGE <= self.beam_kv)
            chosen[is_good] = strongest[is_good]
        return chosen

    def _strongest(self, among: np.ndarray) -> np.ndarray:
        strongest = np.full(len(NUMBERS), -1)
        rising = np.flatnonzero(among)[np.argsort(self._weights[among] / self._edge_kev[among] ** 2)]
        strongest[self.numbers[rising]] = rising
        return strongest


@lru_cache(16)
def _emission(beam_kv: float, window: float, takeoff_deg: float, table: XrayTable) -> Emission:
    return Emission(beam_kv, window, takeoff_deg, table)


def emission_of(beam_kv: float | None, detector: Detector, table: XrayTable | None = None) -> Emission:
    """Beams outside the range of the tables count as its ends."""
    beam_kv = float(np.clip(beam_kv or ASSUMED_KV, 2.0, 40.0))
    return _emission(beam_kv, detector.window, detector.takeoff_deg, table or xray_table())


class Spectrometer:
    """A spectrometer is a beam, and a detector whose channels have these edges."""

    def __init__(
        self, edges_kev: np.ndarray, beam_kv: float | None, detector: Detector, table: XrayTable | None = None
    ) -> None:
        self.edges_kev = edges_kev
        self.centres_kev = (edges_kev[:-1] + edges_kev[1:]) / 2
        self.detector = detector
        self.emission = emission_of(beam_kv, detector, table)

    @cached_property
    def line_response(self) -> sparse.csr_array:
        return self.detector.response(self.emission.line_kev, self.edges_kev, self.emission.table)

    def continuum(self, composition: np.ndarray) -> np.ndarray:
        return self._continuum_response @ self.emission.continuum(composition)

    def counts(self, composition: np.ndarray) -> np.ndarray:
        """For each nA s."""
        return self.emission.line_counts(composition) @ self.line_response + self.continuum(composition)

    def shares(self, composition: np.ndarray) -> np.ndarray:
        """The probability that a detected photon falls in each channel."""
        counts = self.counts(composition) + 1e-30
        return counts / counts.sum()

    @cached_property
    def _continuum_response(self) -> sparse.csc_array:
        return self.detector.response(self.emission.continuum_kev, self.edges_kev, self.emission.table).T


def main_line_kev(symbol: str) -> float | None:
    """The line by which an element is usually known and mapped; None for a name that is no element with a line."""
    emission = emission_of(_MAPPING_KV, Detector())
    line = emission.main_lines[NUMBER.get(symbol, 0)]
    return float(emission.line_kev[line]) if line >= 0 else None
