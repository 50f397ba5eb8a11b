"""Names from element windows; and compositions too, where there are standards."""

from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from semwire_node.chemistry.analysis import Analysis
from semwire_node.chemistry.assay import assay
from semwire_node.chemistry.atoms import CARBON, NUMBERS, OXYGEN, SYMBOLS
from semwire_node.chemistry.joint import Instrument, Observed, Standards, fit_to_standards, judge
from semwire_node.chemistry.matching import UNSEEN, Match, Verdict, may_be_named, most_exact
from semwire_node.chemistry.minerals import Mineral, nameable
from semwire_node.chemistry.windows import Draws, Signals, WindowModel
from semwire_node.phases.library import Entry, Library
from semwire_node.phases.naming.descriptions import DARK_RATE, Description, Reading, background, described, with_assay
from semwire_node.phases.naming.entries import Listed, MeasuredEntries, as_ranges

_MOSTLY_CARBON = 0.6
# The strongest window of a continuum has at most this many times the mean.
_FLAT = 3.5
# Its weakest has at least this share of the mean. No mineral has every one of this many elements.
_EVEN = 0.2
_WINDOWS_TO_TELL = 5
# As a share of the image's full scale.
_BLACK = 0.25
_CLOSEST = 12
_COMMON = 3
# A scarce mineral with no group to stand in for it must be this likely.
_SURE_IF_SCARCE = 0.97
# A user's entry is this much likelier than a rock-forming mineral, and wins with this chance.
_ENTRY_COMMONNESS = 2
_ENTRY_CHANCE = 0.5
# A window holds its element if it has this share of the apparent mass, and stands this far above its continuum.
_LEAST_SHARE = 0.02
_OVER_CONTINUUM = 0.8
_MAIN_SHARE = 0.06
_LEAST_IN_A_STANDARD = 0.005
_FEWEST_COUNTS = 100
_SURE_COUNTS = 3000
# Points that lie among other phases are partly blends, and would pass their share off as continuum.
_COMPANY_POWER = 3
_LEAST_WEIGHT = 0.1
# The points of a scattered phase have less company than this.
_SCATTERED = 0.5
_COUNTS_IF_SCATTERED = 2500
_ROCK_FORMING = frozenset(("O", "Na", "Mg", "Al", "Si", "K", "Ca", "Ti", "Mn", "Fe"))
_CONTINUUM_ERROR = 0.25
_WINDOW_ERROR = 0.04
_MOST_PHASES_AT_ONCE = 40
_NO_VERDICT = Verdict(None, (), False, (), ())
_Drawn = tuple[list[Mineral], Draws]
_drawn: WeakKeyDictionary[Library, dict[Any, _Drawn]] = WeakKeyDictionary()


class WindowNamer:
    def __init__(self, channels: tuple[str, ...], beam_kv: float | None, library: Library) -> None:
        self._channels = channels
        self._beam_kv = beam_kv
        self._library = library
        self._model = WindowModel(channels, beam_kv)
        self._measured = MeasuredEntries(library.entries, channels, beam_kv)
        self._settled: Instrument | None = None
        self._instrument: Instrument | None = None

    def state(self) -> Any:
        return self._settled

    def restore(self, state: Any) -> None:
        self._settled = state and Instrument(*state)

    def settle(self) -> None:
        self._settled = self._instrument or self._settled

    def listed_shares(self) -> Generator[int, None, np.ndarray]:
        """A formula's counts can be foreseen once a closed field has shown the windows' sensitivities."""
        rows = list(self._measured.counts)
        if self._settled and len(self._model.columns) == len(self._channels):
            for entry in self._library.entries:
                if entry.counts is None and (composition := entry.true_composition) is not None:
                    expected = self._settled.expect(self._model.signals(composition[None]))[0]
                    rows.append(1e7 * expected / expected.sum())
                    yield 3000
        return np.reshape(rows, (-1, len(self._channels)))

    def describe(
        self, readings: Mapping[int, Reading], changed: Sequence[int], lessons: Sequence[Entry], is_final: bool
    ) -> Generator[int, None, dict[int, Description]]:
        descriptions = {}
        for key, reading in readings.items():
            entry, closest = self._measured.closest(reading.counts)
            if not entry and self._is_background(reading, readings.values()):
                descriptions[key] = background()
            elif len(self._model.columns) < 2 or reading.counts.sum() < _FEWEST_COUNTS or (entry and entry.background):
                descriptions[key] = described(self._strongest(reading), self._library, entry, _NO_VERDICT, closest)
        # Ids depend on the order of arrival, and the outcome must not.
        keys = sorted(
            readings.keys() - descriptions.keys(),
            key=lambda key: (-readings[key].counts.sum(), readings[key].counts.tobytes()),
        )
        minerals, draws = yield from self._draws()
        standards, is_covered = self._standards([*self._library.entries, *lessons])
        floors = self._floors([readings[key] for key in keys])
        for start in range(0, len(keys), _MOST_PHASES_AT_ONCE):
            part = keys[start : start + _MOST_PHASES_AT_ONCE]
            chances, instrument = yield from judge(
                self._model, draws, self._observed([readings[key] for key in part]), standards
            )
            self._instrument = instrument if start == 0 else self._instrument
            if standards:
                instrument = fit_to_standards(self._model, standards)
            for key, own_chances in zip(part, chances, strict=True):
                descriptions[key] = self._describe(
                    readings[key], minerals, draws, own_chances, instrument, is_covered, floors
                )
                yield 5000
        return descriptions

    def _draws(self) -> Generator[int, None, _Drawn]:
        """The shipped minerals are there even if they may not be named: they show the sensitivities."""
        known = _drawn.setdefault(self._library, {})
        if (self._channels, self._beam_kv) not in known:
            listed = yield from as_ranges(
                [each for each in self._library.entries if each not in self._measured.entries]
            )
            minerals = [
                *(replace(each, commonness=each.commonness + _ENTRY_COMMONNESS) for each in listed),
                *nameable(),
            ]
            known[self._channels, self._beam_kv] = minerals, (yield from self._model.draw(minerals))
        return known[self._channels, self._beam_kv]

    def _observed(self, readings: list[Reading]) -> Observed:
        counts = np.array([reading.counts[self._model.columns] for reading in readings], float)
        weights = counts.sum(axis=1) / (counts.sum(axis=1) + _SURE_COUNTS) + 1e-3
        weights *= [max(reading.company**_COMPANY_POWER, _LEAST_WEIGHT) for reading in readings]
        greys = np.array([reading.grey for reading in readings])
        return Observed(counts, greys, np.array([reading.rate for reading in readings]), weights)

    def _floors(self, readings: list[Reading]) -> np.ndarray:
        """Among several phases, a window's lowest share is likely all continuum."""
        counts = np.array([each.counts[self._model.columns] for each in readings if each.counts.sum() > _SURE_COUNTS])
        if len(counts) < 3:
            return np.zeros(len(self._model.columns))
        return (counts / counts.sum(axis=1, keepdims=True)).min(axis=0)

    def _standards(self, entries: list[Entry]) -> tuple[Standards | None, np.ndarray]:
        """And which elements they hold."""
        counts = []
        signals = []
        is_covered = np.zeros(len(NUMBERS), bool)
        for entry in entries:
            own = entry.counts_under(self._channels, self._beam_kv)
            if own is not None and (composition := entry.true_composition) is not None:
                counts.append(own[self._model.columns])
                signals.append(self._model.signals(composition[None]))
                is_covered |= composition > _LEAST_IN_A_STANDARD
        if not counts:
            return None, is_covered
        return Standards(np.array(counts, float), Signals(*map(np.concatenate, zip(*signals, strict=True)))), is_covered

    def _strongest(self, reading: Reading) -> tuple[str, ...]:
        """For channels that name no elements."""
        ranked = np.argsort(-reading.counts, kind="stable")
        return tuple(
            self._channels[index] for index in ranked[:4] if reading.counts[index] > 0.1 * reading.counts.sum()
        )

    def _describe(
        self,
        reading: Reading,
        minerals: list[Mineral],
        draws: Draws,
        chances: np.ndarray,
        instrument: Instrument,
        is_covered: np.ndarray,
        floors: np.ndarray,
    ) -> Description:
        counts = reading.counts[self._model.columns]
        likely = draws.compositions[chances.argmax()].astype(float)
        analysis = self._analysis(counts, likely, instrument, floors)
        by_mineral = np.bincount(draws.minerals, chances, len(minerals))
        verdict = _verdict(minerals, draws, chances, by_mineral, analysis)
        entry, closest = self._measured.closest(reading.counts)
        if not entry:
            entry, likeliest = _likeliest_entries(minerals, by_mineral)
            closest += likeliest
        numbers = np.argsort(-analysis.fractions, kind="stable")[: np.count_nonzero(analysis.fractions)]
        amounts = {SYMBOLS[number]: 100 * analysis.fractions[number].item() for number in numbers}
        elements = tuple(symbol for symbol, amount in amounts.items() if amount > 100 * _LEAST_SHARE)
        if _may_be_a_blend(reading, elements, verdict):
            verdict = _NO_VERDICT._replace(closest=verdict.closest)
        description = described(elements, self._library, entry, verdict, closest)._replace(amounts=amounts)
        members = verdict.members
        if entry and (composition := entry.true_composition) is not None:
            members = ((Match(Mineral(entry.name, ""), 0.0, composition, True), 1.0),)
        if not (members and self._is_standardised(counts, members[0][0].composition, is_covered)):
            return description
        return with_assay(description, assay(analysis._replace(fractions=analysis.fractions * is_covered), members))

    def _is_standardised(self, counts: np.ndarray, named: np.ndarray, is_covered: np.ndarray) -> bool:
        """Shares can be made to total 100% only if each main element has a window and a standard."""
        numbers = self._model.numbers
        is_main = np.isin(NUMBERS, numbers[counts > _MAIN_SHARE * counts.sum()])
        is_main |= (named > _LEAST_SHARE) & ~UNSEEN & (NUMBERS != OXYGEN)
        return bool((is_covered & np.isin(NUMBERS, numbers))[is_main].all())

    def _is_background(self, reading: Reading, run: Collection[Reading]) -> bool:
        """A dark mineral may have few counts for its short dwells, but it has a window that stands out."""
        carbon = reading.counts[self._model.columns[self._model.numbers == CARBON]].sum()
        is_flat = reading.counts.max() <= _FLAT * reading.counts.mean()
        return bool((is_flat and _is_dark(reading, run)) or carbon > _MOSTLY_CARBON * reading.counts.sum())

    def _analysis(self, counts: np.ndarray, likely: np.ndarray, instrument: Instrument, floors: np.ndarray) -> Analysis:
        """The measured elements, if the matrix and the continuum are those of the `likely` composition."""
        signals = self._model.signals(likely[None])
        dose = counts.sum() / instrument.expect(signals).sum()
        continuum = dose * instrument.sensitivities * instrument.continuum_levels * signals.continuum[0]
        per_fraction = instrument.sensitivities * self._model.yields(likely)
        net = counts - continuum
        noise = np.sqrt(counts + 1 + (_CONTINUUM_ERROR * continuum) ** 2)
        stands_out = counts > (1 + _OVER_CONTINUUM) * np.maximum(continuum, floors * counts.sum())
        is_there = stands_out | ((likely[self._model.numbers] > 0.005) & (net > noise))
        fractions = np.zeros(len(NUMBERS))
        errors = np.full(len(NUMBERS), np.inf)
        fractions[self._model.numbers] = net * (is_there & (net > 3 * np.sqrt(counts + 1))) / per_fraction
        errors[self._model.numbers] = np.hypot(noise, _WINDOW_ERROR * net) / per_fraction
        total = max(fractions.sum(), 1e-30)
        return Analysis(fractions / total, errors / total, 0.0, float(counts.sum()), 1.0)


def _may_be_a_blend(reading: Reading, elements: tuple[str, ...], verdict: Verdict) -> bool:
    """Edges between common silicates can pass for almost any other, so scattered points need more for such a name."""
    if not verdict.members or "Si" not in elements or not _ROCK_FORMING.issuperset(elements):
        return False
    likeliest = verdict.members[0][0].mineral
    if "Glass" in likeliest.groups:  # its range is that of blends, so it must have points well inside it
        return bool(reading.hosts)
    is_plain = reading.counts.sum() >= _COUNTS_IF_SCATTERED and likeliest.commonness > _COMMON
    return reading.company < _SCATTERED and not is_plain


def _is_dark(reading: Reading, run: Collection[Reading]) -> bool:
    """Within its own field, or beside the phases of all the run's. A field of resin alone has no other to go by."""
    if reading.is_dark:
        return True
    richer = [each for each in run if each.rate * DARK_RATE > reading.rate]
    if richer:
        return all(reading.grey < each.grey for each in richer if each.counts.sum() > _FEWEST_COUNTS)
    # An image of floats may have any scale, and then says nothing of how dark it is.
    has_no_scale = reading.grey > 1 and all(map(_is_continuum, run))
    return _is_continuum(reading) and (reading.grey < _BLACK or has_no_scale)


def _is_continuum(reading: Reading) -> bool:
    return bool(len(reading.counts) >= _WINDOWS_TO_TELL and reading.counts.min() > _EVEN * reading.counts.mean())


def _verdict(
    minerals: list[Mineral], draws: Draws, chances: np.ndarray, by_mineral: np.ndarray, analysis: Analysis
) -> Verdict:
    """Among the shipped minerals, as if the library had no entries."""
    is_listed = np.array([isinstance(each, Listed) for each in minerals])
    closest = np.argsort(-by_mineral * ~is_listed, kind="stable")[:_CLOSEST]
    matches = []
    for index in closest:
        is_own = draws.minerals == index
        composition = np.average(draws.compositions[is_own], axis=0, weights=chances[is_own] + 1e-30)
        matches.append(Match(minerals[index], 0.0, composition, may_be_named(minerals[index], analysis)))
    left = max(1 - by_mineral[is_listed].sum(), 1e-9)
    return _doubted_if_scarce(most_exact(matches, by_mineral[closest] / left), by_mineral[closest[0]] / left)


def _likeliest_entries(minerals: list[Mineral], by_mineral: np.ndarray) -> tuple[Entry | None, list[str]]:
    """The entry that is likely enough, if one is; and the names of the likeliest."""
    by_entry: dict[Entry, float] = {}
    for each, chance in zip(minerals, by_mineral.tolist(), strict=True):
        if isinstance(each, Listed) and each.entry:
            by_entry[each.entry] = by_entry.get(each.entry, 0) + chance
    ranked = sorted(by_entry, key=lambda entry: -by_entry[entry])[:3]
    return ranked[0] if ranked and by_entry[ranked[0]] > _ENTRY_CHANCE else None, [entry.name for entry in ranked]


def _doubted_if_scarce(verdict: Verdict, chance: float) -> Verdict:
    """One window's sensitivity can turn a common mineral into a scarce relative, and no other phase need show that."""
    if verdict.is_group or not verdict.members:
        return verdict
    own = verdict.members[0][0].mineral
    if not verdict.groups:
        is_doubtful = own.commonness < _COMMON and chance < _SURE_IF_SCARCE
        return _NO_VERDICT._replace(closest=verdict.closest) if is_doubtful else verdict
    commonest = max(each.commonness for each in nameable() if each.groups == own.groups)
    is_doubtful = own.commonness < min(commonest, _COMMON)
    return verdict._replace(name=own.groups[-1], is_group=True) if is_doubtful else verdict
