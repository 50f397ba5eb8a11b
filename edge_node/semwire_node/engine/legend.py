"""What users have done to a run's classes: new names, merges and weights. The maps underneath stay as they are."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from semwire.checks import check_name
from semwire.errors import InputError
from semwire.messages import Phase
from semwire_node.inference.model import Model
from semwire_node.materials.minerals import mineral, minerals
from semwire_node.sampling.sampler import Priorities


class Legend:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.names: dict[int, str] = {}
        self.merges: dict[int, int] = {}
        self.weights: dict[int, float] = {}
        self._links: dict[int, int] = {}
        """The merges; and from phases that a library gives one name, to the first of them."""
        self._shown: dict[int, tuple[Phase, Phase]] = {}
        """The model's phase and the users' view of it. Every revision asks for these, and they seldom change."""

    def rename(self, key: int, name: str | None) -> None:
        self._shown.clear()
        self._check(key)
        if name is None:
            self.names.pop(key, None)
        else:
            check_name("phase", name)
            self.names[key] = name

    def merge(self, key: int, into: int | None) -> None:
        self._shown.clear()
        self._check(key)
        if into is None:
            self.merges.pop(key, None)
            return
        self._check(into)
        if key in self._chain(into):
            raise InputError("bad_value", f"phase {into} is phase {key}, or was merged into it; undo that first")
        self.merges[key] = into

    def relink(self) -> list[int]:
        """Follow the users' edits and the model's names. Returns the classes that are now shown as another."""
        before = {key: self.shown_as(key) for key in self._model.classes}
        touched, first = {*self.names, *self.merges, *self.merges.values()}, dict[str, int]()
        self._links = dict(self.merges)
        for key, phase in sorted(self._model.classes.items()):
            if phase.status == "library" and first.setdefault(phase.name, key) != key and key not in touched:
                self._links[key] = first[phase.name]
        return [key for key, shown in before.items() if self.shown_as(key) != shown]

    def weigh(self, key: int, weight: float) -> None:
        self._check(key)
        if not 0 <= weight <= 1000:
            raise InputError("bad_value", f"weight is {weight}; it must lie from 0 to 1000")
        self.weights[key] = weight

    def priorities(self) -> Priorities:
        shown = {key: self._model.classes[self.shown_as(key)] for key in self._model.classes}
        return Priorities(
            len(shown),
            {key: self.weights[phase.id] for key, phase in shown.items() if phase.id in self.weights},
            frozenset(key for key, phase in shown.items() if phase.is_background),
        )

    def shown_as(self, key: int) -> int:
        return self._chain(key)[-1]

    def classes(self, keys: Iterable[int]) -> tuple[Phase, ...]:
        """These classes as users see them."""
        shown = sorted({self.shown_as(key) for key in keys} if self._links else keys)
        return tuple(self._phase(key) for key in shown)

    def lookup(self) -> np.ndarray | None:
        """Index it with labels to get the merged ones; None if nothing is merged."""
        if not self._links:
            return None
        return np.array([*map(self.shown_as, range(len(self._model.classes))), -1], np.int16)

    def _phase(self, key: int) -> Phase:
        phase = self._model.classes[key]
        if key not in self._shown or self._shown[key][0] is not phase:
            self._shown[key] = phase, self._edited(key, phase)
        return self._shown[key][1]

    def _edited(self, key: int, phase: Phase) -> Phase:
        if key in self.names:
            status = "background" if phase.status == "background" else "named"
            phase = replace(phase, name=self.names[key], status=status, density_g_cm3=None)
        if (
            phase.status in ("named", "trained", "library")
            and not phase.density_g_cm3
            and phase.name.casefold() in minerals()
        ):
            phase = replace(phase, density_g_cm3=mineral(phase.name).density_g_cm3)
        if merged := tuple(other for other in self.merges if self.shown_as(other) == key):
            phase = replace(phase, merged=merged)
        return phase

    def _chain(self, key: int) -> list[int]:
        chain = [key]
        while chain[-1] in self._links:
            chain.append(self._links[chain[-1]])
        return chain

    def _check(self, key: int) -> None:
        if key not in self._model.classes:
            raise InputError("unknown_phase", f"the run has no phase {key}; ids are the keys of a result's classes")
