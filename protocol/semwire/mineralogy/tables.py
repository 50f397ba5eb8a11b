"""Modal mineralogy, grains, particles, sizes, liberation and association. docs/reports.md defines each column."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np

from semwire.errors import InputError
from semwire.maps.defects import Defect
from semwire.maps.mirror import Result
from semwire.maps.placing import placed_points
from semwire.mineralogy.modal import Doubts, as_matrix
from semwire.mineralogy.mosaic import Mosaic
from semwire.wire.messages import AddPoints, Concern, Phase, Registration

Table = dict[str, np.ndarray]
"""Columns by name; `pandas.DataFrame(table)` takes one. NaN is a value that is not known."""

GRADES = {"liberated_pct": 0.9, "high_middling_pct": 0.6, "low_middling_pct": 0.3, "locked_pct": 0.0}
_GAP_PX = 8


def _percent(part: np.ndarray, whole: np.ndarray | float) -> np.ndarray:
    return 100 * part / np.where(np.greater(whole, 0), whole, np.nan)


class Tables:
    def __init__(
        self,
        results: Iterable[Result],
        points_of: Callable[[str], Iterable[AddPoints]] = lambda field: (),
        densities: Mapping[int | str, float] | None = None,
        keep: Callable[[np.ndarray, tuple[int, int]], object] | None = None,
    ) -> None:
        """`points_of` gives a field's stored points; `keep` is shown each field's counted labels and its place."""
        self.classes: dict[int, Phase] = {}
        self.pixel_um: float | None = None
        self.notes: list[str] = []
        self.health: tuple[Concern, ...] = ()
        """The concerns of all fields, each with its field's name."""
        self._mosaic = Mosaic()
        self._doubts = Doubts()
        self._points_of = points_of
        self._densities = densities or {}
        self._fields: list[tuple[str, tuple[int, ...], Registration]] = []
        self.stages: dict[str, None] = {}
        self.parted = False
        """Whether a stage has parted touching grains of one phase."""
        self.defects: dict[str, tuple[Defect, ...]] = {}
        origins = set()
        right = 0
        stacked = 0
        unfinished = 0
        unlabelled = 0
        for result in results:
            origin = result.origin
            # Fields that were never given a place all lie at one origin, and are not one another's overlap.
            if origin in origins:
                origin = (origin[0], right + _GAP_PX)
                stacked = stacked + 1
            origins.add(result.origin)
            right = max(right, origin[1] + result.labels.shape[1])
            unfinished = unfinished + (result.state != "closed")
            self.pixel_um = result.pixel_um
            self.classes = self.classes | result.classes
            self.stages = self.stages | dict.fromkeys(result.stages)
            self.parted = self.parted or result.regions is not None
            self.defects |= {result.field: result.defects} if result.defects else {}
            self.notes += [result.error] if result.error else []
            self.health += tuple(Concern(each.code, f"field {result.field}: {each}") for each in result.health)
            unlabelled += int(np.count_nonzero(result.labels < 0))
            counted = self._mosaic.add(result, origin)
            self._doubts.add(result, counted)
            self._fields.append((result.field, result.labels.shape, result.registration))
            if keep:
                keep(counted, origin)
        self._keys = sorted(
            (key for key in self._mosaic.pixels if not self.classes[key].is_background),
            key=lambda key: -self._mosaic.pixels[key],
        )
        if not self._keys:
            causes = "".join(f"; {concern}" for concern in self.health[:1])
            raise InputError("bad_value", f"no mineral has been mapped yet, so there is nothing to report{causes}")
        self._all_keys = self._keys + [key for key in self._mosaic.pixels if self.classes[key].is_background]
        self._grains, self._row_of = self._mosaic.join()
        self.unit = "um" if self.pixel_um else "px"
        """It ends the names of columns of lengths. With no known scale, they are in pixels."""
        self._area_unit = "um2" if self.pixel_um else "px"
        self._pixel = self.pixel_um or 1.0
        if self.stages:
            self.notes.append(f"the maps were refined by the stages {', '.join(self.stages)}")
        for count, text in (
            (stacked, "fields share an origin with an earlier one, and are taken as separate areas"),
            (self._mosaic.overlap, "pixels lie in two fields, and are counted once"),
            (unlabelled, "pixels are no specimen or far from any spectrum, and are left out"),
            (unfinished, "fields are not closed, so these figures may change"),
        ):
            if count:
                self.notes.append(f"{count} {text}")

    @cached_property
    def summary(self) -> dict[str, float]:
        mapped = sum(self._mosaic.pixels.values())
        modal = self.modal
        solid = self._grains.area.sum()
        unknown = modal["status"] == "unknown"
        return {
            "fields": len(self._fields),
            **({"mapped_mm2": mapped * self.pixel_um**2 / 1e6} if self.pixel_um else {"mapped_px": mapped}),
            "background_pct": float(100 * (1 - solid / mapped)),
            "unknown_pct": float(modal["area_pct"][unknown].sum()),
            "known_density_pct": float(modal["area_pct"][~np.isnan(modal["mass_pct"])].sum()),
            "measured_pct": 100 * sum(self._mosaic.measured.values()) / mapped,
            "audit_points": self._doubts.audits,
            "checked_points": self._doubts.checked,
            "grains": len(self._grains.area),
            "particles": int(self._grains.particle.max()) + 1,
        }

    @cached_property
    def modal(self) -> Table:
        mapped, measured = (
            np.array([held[key] for key in self._keys], float) for held in (self._mosaic.pixels, self._mosaic.measured)
        )
        everything = np.array([self._mosaic.pixels[key] for key in self._all_keys], float)
        shares = self._doubts.shares(self._all_keys, everything, self._mosaic.contacts)
        best, low, high = (each[: len(self._keys)] for each in shares)
        phases = [self.classes[key] for key in self._keys]
        # A vendor's map says nothing of its doubt, nor of where it was measured.
        known = np.nan if any(phase.status == "vendor" for phase in phases) else 1.0
        given = self._densities
        density = np.array([given.get(p.id) or given.get(p.name) or p.density_g_cm3 or np.nan for p in phases])
        return self._by_phase() | {
            "status": np.array([phase.status for phase in phases]),
            "area_pct": _percent(best, best.sum()),
            "area_low_pct": _percent(low * known, best.sum()),
            "area_high_pct": np.minimum(_percent(high * known, best.sum()), 100),
            "map_pct": _percent(mapped, mapped.sum()),
            "mass_pct": _percent(best * density, np.nansum(best * density)),
            "density_g_cm3": density,
            "measured_pct": _percent(measured * known, mapped),
            "inferred_pct": _percent((mapped - measured) * known, mapped),
        }

    @cached_property
    def grains(self) -> Table:
        grains = self._grains
        return {
            "grain": np.arange(len(grains.area)),
            "phase": grains.label,
            "particle": grains.particle,
            f"area_{self._area_unit}": grains.area * self._pixel**2,
            f"diameter_{self.unit}": self._diameter(grains.area),
            f"y_{self.unit}": (grains.y + 0.5) * self._pixel,
            f"x_{self.unit}": (grains.x + 0.5) * self._pixel,
            "free_surface_pct": _percent(grains.free, grains.boundary),
            "cut_by_edge": grains.cut,
        }

    @cached_property
    def particles(self) -> Table:
        grains = self._grains
        particle, label, area = self._contents
        total = np.bincount(particle, area)
        last = np.lexsort((area, particle))
        main = last[np.append(np.diff(particle[last]) > 0, True)]
        return {
            "particle": np.arange(len(total)),
            f"area_{self._area_unit}": total * self._pixel**2,
            f"diameter_{self.unit}": self._diameter(total),
            "grains": np.bincount(grains.particle),
            "main_phase": label[main],
            "main_phase_pct": _percent(area[main], total),
            "cut_by_edge": np.bincount(grains.particle, grains.cut) > 0,
        }

    @cached_property
    def sizes(self) -> Table:
        """Diameters that 20, 50 and 80% of each phase's area lies in grains up to."""
        areas = [np.sort(self._grains.area[self._grains.label == key]) for key in self._keys]
        table = self._by_phase() | {"grains": np.array([len(each) for each in areas])}
        for percent in (20, 50, 80):
            passing = [each[np.searchsorted(each.cumsum(), percent / 100 * each.sum())] for each in areas]
            table[f"p{percent}_{self.unit}"] = self._diameter(np.array(passing))
        return table

    @cached_property
    def size_distribution(self) -> Table:
        """The share of each phase's area in grains up to each diameter, in steps of √2."""
        diameters = self._diameter(self._grains.area)
        steps = np.arange(np.floor(2 * np.log2(diameters.min())), np.ceil(2 * np.log2(diameters.max())) + 1)
        sieves = 2 ** (steps / 2)
        sieve = np.minimum(np.searchsorted(sieves, diameters), len(sieves) - 1)
        table = {f"diameter_{self.unit}": sieves}
        for key in self._keys:
            passing = np.bincount(sieve, self._grains.area * (self._grains.label == key), len(sieves)).cumsum()
            table[self._heading(key)] = _percent(passing, passing[-1])
        return table

    @cached_property
    def liberation(self) -> Table:
        grains = self._grains
        particle, label, area = self._contents
        grade = area / np.bincount(particle, area)[particle]
        table = self._by_phase()
        above = np.inf
        for name, least in GRADES.items():
            table[name] = _percent(
                self._sum(label, area * ((grade >= least) & (grade < above))), self._sum(label, area)
            )
            above = least
        return table | {
            "free_surface_pct": _percent(*(self._sum(grains.label, sides) for sides in (grains.free, grains.boundary)))
        }

    @cached_property
    def association(self) -> Table:
        """Row by row, the share of a phase's boundary that it has with each other phase and with background."""
        minerals = len(self._keys)
        sides = self._sides[:minerals]
        sides = np.column_stack([sides[:, :minerals], sides[:, minerals:].sum(axis=1)])
        shares = _percent(sides, sides.sum(axis=1, keepdims=True))
        return self._by_phase() | dict(zip([*map(self._heading, self._keys), "background"], shares.T, strict=True))

    @cached_property
    def contacts(self) -> Table:
        """A row for each pair of phases that touch, background included, the longest boundary first."""
        sides = np.triu(self._sides, 1)
        first, second = np.nonzero(sides)
        order = np.argsort(-sides[first, second], kind="stable")
        first = first[order]
        second = second[order]
        keys = np.array(self._all_keys)
        names = np.array([self.classes[key].name for key in self._all_keys])
        return {
            "phase": keys[first],
            "name": names[first],
            "other": keys[second],
            "other_name": names[second],
            f"length_{self.unit}": sides[first, second] * self._pixel,
            "boundary_pct": _percent(sides[first, second], sides.sum()),
        }

    @cached_property
    def _sides(self) -> np.ndarray:
        """Pixel sides between each two of `_all_keys`, with those around the specks that the map lacks."""
        sides = as_matrix(self._all_keys, self._mosaic.contacts) + self._doubts.missed_contacts(self._all_keys)
        return sides + sides.T

    def grain_points(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The run's stored measurements, in parts: the grain of each, and its counts."""
        for (name, shape, registration), (pixels, regions) in zip(self._fields, self._mosaic.at_points, strict=True):
            for y, x, counts in placed_points(self._points_of(name) if len(pixels) else (), registration, shape):
                place = np.minimum(np.searchsorted(pixels, y * shape[1] + x), len(pixels) - 1)
                rows = np.where(pixels[place] == y * shape[1] + x, self._row_of[regions[place]], -1)
                yield rows[rows >= 0], counts[rows >= 0]

    def grain_spectra(self, grains: Iterable[int]) -> dict[int, np.ndarray]:
        """The summed counts of each of these grains that holds a point. This reads all the run's input."""
        wanted = np.fromiter(grains, int)
        spectra = dict[int, np.ndarray]()
        for rows, counts in self.grain_points():
            for grain in np.intersect1d(rows, wanted).tolist():
                spectra[grain] = spectra.get(grain, 0) + counts[rows == grain].sum(axis=0, dtype=float)
        return spectra

    @cached_property
    def _contents(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each phase of each particle: the particle, the phase and its area."""
        pairs, which = np.unique(self._grains.particle.astype(np.int64) << 16 | self._grains.label, return_inverse=True)
        return pairs >> 16, pairs & 0xFFFF, np.bincount(which, self._grains.area)

    def _sum(self, label: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(label, values)[self._keys]

    def _diameter(self, area: np.ndarray) -> np.ndarray:
        return 2 * np.sqrt(area / np.pi) * self._pixel

    def _heading(self, key: int) -> str:
        return f"{self.classes[key].name} [{key}]"

    def _by_phase(self) -> Table:
        return {"phase": np.array(self._keys), "name": np.array([self.classes[key].name for key in self._keys])}
