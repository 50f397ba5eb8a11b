"""Which bundle and library a run was made with. A run is never mapped or named by any others."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from semwire.errors import InputError
from semwire.wire.messages import Phase, StartRun
from semwire_node import VERSION
from semwire_node.engine.archived import ArchivedModel
from semwire_node.engine.host import Address, Store
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.model import MODELS, Model
from semwire_node.phases.library import Library, default_library

_LIBRARY_PART = "library"

LibraryReader = Callable[[bytes], Library]
"""Reads the files that a client has sent."""


@dataclass(frozen=True)
class Provenance:
    model: str
    library: str
    version: str
    bundle_digest: str = ""
    library_digest: str = ""
    """The digests are empty in a run from a format 1 journal, until it is served under the same names."""
    is_library_sent: bool = False


class Fitted(NamedTuple):
    model: Model
    provenance: Provenance
    unsaved_parts: Mapping[str, bytes] = {}
    """What a run whose provenance is new must store beside its record."""
    read_only: str | None = None
    notes: tuple[str, ...] = ()


class ModelSource:
    """This fits the worker's bundle and library to new runs, and finds again those of stored ones."""

    def __init__(
        self, bundle: Bundle, library: Library | None, store: Store, read_library: LibraryReader | None
    ) -> None:
        name = bundle.manifest.name
        if bundle.manifest.network.type not in MODELS:
            raise InputError("bad_bundle", f"bundle {name}, of type {bundle.manifest.network.type}, makes no maps")
        self._kind = MODELS[bundle.manifest.network.type]
        if library and not self._kind.takes_library:
            raise InputError("bad_value", f"model {name} has its own classes and takes no library")
        self._bundle = bundle
        self._library = (library or default_library()) if self._kind.takes_library else None
        self._store = store
        self._read_library = read_library
        self._stored_libraries: dict[str, Library] = {}

    def for_new_run(self, start: StartRun) -> Fitted:
        library = self.sent_library(start) or self._library
        model = self._kind(self._bundle, start, library)
        provenance = replace(self._provenance(library), is_library_sent=start.library is not None)
        return Fitted(model, provenance, {_LIBRARY_PART: library.packed if library else b""})

    def sent_library(self, start: StartRun) -> Library | None:
        if start.library is None:
            return None
        if not (self._kind.takes_library and self._read_library):
            raise InputError("bad_value", f"model {self._bundle.manifest.name} takes no library from a client")
        return self._read_library(start.library.tobytes())

    def for_stored_run(self, start: StartRun, made: Provenance, classes: Mapping[int, Phase], state: Any) -> Fitted:
        try:
            fitted = self._fit_again(start, made)
            fitted.model.restore(classes, state)
        except InputError as error:
            reason = (
                f"run {start.run} is read-only under this worker, for {error.message}; serve what it was made with "
                "again, or copy the run with `semwire runs reprocess`"
            )
            return Fitted(ArchivedModel(classes, state), made, read_only=reason)
        return fitted

    def _provenance(self, library: Library | None) -> Provenance:
        names = self._bundle.manifest.name, library.name if library else ""
        return Provenance(*names, VERSION, self._bundle.digest, library.digest if library else "")

    def _fit_again(self, start: StartRun, made: Provenance) -> Fitted:
        own = self._provenance(self._library)
        if not made.bundle_digest:
            if (made.model, made.library) != (own.model, own.library):
                raise InputError("model_mismatch", f"it was made with {_in_words(made)}")
            fitted = self.for_new_run(start)
            # A shipped model changes with the version, so the record gives both.
            return fitted._replace(
                provenance=replace(own, version=", then ".join(dict.fromkeys([made.version, VERSION])))
            )
        if made.bundle_digest != own.bundle_digest:
            other = "other weights of " if made.model == own.model else ""
            raise InputError("model_mismatch", f"it was made with {other}model {made.model}")
        if made.library_digest == own.library_digest:
            return Fitted(self._kind(self._bundle, start, self._library), made)
        note = f"run {start.run} keeps the library that it began with, {made.library}; start a new run to use this one"
        model = self._kind(self._bundle, start, self._stored_library(start.run, made))
        return Fitted(model, made, notes=() if made.is_library_sent else (note,))

    def _stored_library(self, run: str, made: Provenance) -> Library:
        if made.library_digest not in self._stored_libraries:
            try:
                library = Library.unpack(self._store.part(Address(run, ""), _LIBRARY_PART) or b"")
            except zlib.error:
                raise InputError("model_mismatch", f"its copy of library {made.library} is damaged") from None
            self._stored_libraries[made.library_digest] = library
        return self._stored_libraries[made.library_digest]


def _in_words(made: Provenance) -> str:
    return f"model {made.model} and library {made.library}" if made.library else f"model {made.model}"
