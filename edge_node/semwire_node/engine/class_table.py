"""What users have done to a run's classes: new names, merges and weights. The maps underneath stay as they are."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from semwire.errors import InputError
from semwire.wire.checks import check_name
from semwire.wire.messages import Phase
from semwire_node.chemistry.minerals import group_and_density
from semwire_node.inference.model import Model
from semwire_node.sampling.gains import Priorities


class ClassTable:
    """This table shows a model's classes as users see them."""

    def __init__(self, model: Model, edits: tuple[dict[int, Any], ...] | None = None) -> None:
        """`edits` are those of a stored run."""
        self.edition = 0
        """Rises whenever a class may look different."""
        self._model = model
        names, merges, weights = edits or ({}, {}, {})
        self._names: dict[int, str] = names
        self._merges: dict[int, int] = merges
        self._weights: dict[int, float] = weights
        self._links: dict[int, int] = {}
        """The merges; and from classes that share a name, to the first of them."""
        self._shown: dict[int, tuple[Phase, Phase]] = {}
        """The model's phase and the users' view of it. Every revision asks for these, and they seldom change."""
        self._followed: dict[int, Phase] = {}
        self._relink()

    def edits(self) -> tuple[dict[int, Any], ...]:
        return self._names, self._merges, self._weights

    def rename(self, key: int, name: str | None) -> None:
        self._check(key)
        if name is None:
            self._names.pop(key, None)
        else:
            check_name("phase", name)
            self._names[key] = name
        self._relink()

    def merge(self, key: int, into: int | None) -> None:
        self._check(key)
        if into is None:
            self._merges.pop(key, None)
        else:
            self._check(into)
            if key in self._chain(into):
                raise InputError("bad_value", f"phase {into} is phase {key}, or was merged into it; undo that first")
            self._merges[key] = into
        self._relink()

    def check_splittable(self, key: int) -> None:
        self._check(key)
        if joined := [
            other for other in (*self._merges, *self._names) if other in self._links and key in self._chain(other)
        ]:
            raise InputError("bad_value", f"phase {joined[0]} was merged or renamed into another; undo that first")

    def weigh(self, key: int, weight: float) -> None:
        self._check(key)
        if not 0 <= weight <= 1000:
            raise InputError("bad_value", f"weight is {weight}; it must lie from 0 to 1000")
        self._weights[key] = weight
        self.edition += 1

    def follow_model(self) -> bool:
        """Take in what the model has found or renamed. Returns whether there was any."""
        if self._followed == self._model.classes:
            return False
        self._relink()
        return True

    def priorities(self) -> Priorities:
        shown = {key: self._model.classes[self.shown_as(key)] for key in self._model.classes}
        return Priorities(
            len(shown),
            {key: self._weights[phase.id] for key, phase in shown.items() if phase.id in self._weights},
            frozenset(key for key, phase in shown.items() if phase.is_background),
        )

    def links(self, keys: Iterable[int]) -> dict[int, int]:
        """Those of these classes that are shown as another."""
        return {key: self.shown_as(key) for key in keys if key in self._links}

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

    def _relink(self) -> None:
        """Of classes with one name, the first stands for all. One that a user has named comes before any other."""
        self._links = dict(self._merges)
        by_model_name: dict[str, int] = {}
        by_shown_name: dict[str, int] = {}
        classes = self._model.classes
        for key in sorted(classes.keys() - self._merges.keys(), key=lambda key: (key not in self._names, key)):
            model_name = classes[key].name.casefold()
            first = by_model_name.setdefault(model_name, key)
            if first == key or key in self._names:
                first = by_shown_name.setdefault(self._names.get(key, model_name).casefold(), key)
            if first != key:
                self._links[key] = first
        self._followed = dict(self._model.classes)
        self._shown.clear()
        self.edition += 1

    def _phase(self, key: int) -> Phase:
        phase = self._model.classes[key]
        if key not in self._shown or self._shown[key][0] is not phase:
            self._shown[key] = phase, self._edited(key, phase)
        return self._shown[key][1]

    def _edited(self, key: int, phase: Phase) -> Phase:
        if key in self._names:
            status = "background" if phase.status == "background" else "named"
            phase = replace(phase, name=self._names[key], status=status)
        if key in self._names or (phase.status == "trained" and not phase.density_g_cm3):
            group, density = group_and_density(phase.name)
            phase = replace(phase, group=group, density_g_cm3=density)
        if merged := tuple(other for other in self._merges if self.shown_as(other) == key):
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
