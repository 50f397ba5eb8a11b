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
from semwire_node.inference.model import MODELS, Model, ModelKind
from semwire_node.inference.offer import Offer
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
    """This fits the worker's bundles and library to new runs, and finds again those of stored ones."""

    def __init__(self, offer: Offer, library: Library | None, store: Store, read_library: LibraryReader | None) -> None:
        if library and not any(_kind_of(bundle).takes_library for bundle in offer.given):
            name = offer.default.manifest.name
            raise InputError("bad_value", f"model {name} has its own classes and takes no library")
        self.offer = offer
        self._library = library
        self._store = store
        self._read_library = read_library
        self._stored_libraries: dict[str, Library] = {}

    def for_new_run(self, start: StartRun) -> Fitted:
        bundle = self.offer.named(start.model)
        if start.library is not None and not _kind_of(bundle).takes_library:
            raise InputError("bad_value", f"model {bundle.manifest.name} takes no library from a client")
        library = self.sent_library(start) or self._library_for(bundle)
        provenance = replace(_provenance(bundle, library), is_library_sent=start.library is not None)
        parts = {_LIBRARY_PART: library.packed if library else b""}
        return Fitted(_kind_of(bundle)(bundle, start, library), provenance, parts)

    def sent_library(self, start: StartRun) -> Library | None:
        if start.library is None:
            return None
        if not self._read_library:
            raise InputError("bad_value", "this worker takes no library from a client")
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

    def _library_for(self, bundle: Bundle) -> Library | None:
        if not _kind_of(bundle).takes_library:
            return None
        self._library = self._library or default_library()
        return self._library

    def _fit_again(self, start: StartRun, made: Provenance) -> Fitted:
        if not made.bundle_digest:
            is_offered = made.model in self.offer.names()
            fitted = self.for_new_run(replace(start, model=made.model)) if is_offered else None
            if not fitted or fitted.provenance.library != made.library:
                raise InputError("model_mismatch", f"it was made with {_in_words(made)}")
            # A shipped model changes with the version, so the record gives both.
            version = ", then ".join(dict.fromkeys([made.version, VERSION]))
            return fitted._replace(provenance=replace(fitted.provenance, version=version))
        bundle = self.offer.with_digest(made.bundle_digest)
        if not bundle:
            other = "other weights of " if made.model in self.offer.names() else ""
            raise InputError("model_mismatch", f"it was made with {other}model {made.model}")
        library = self._library_for(bundle)
        if made.library_digest == _provenance(bundle, library).library_digest:
            return Fitted(_kind_of(bundle)(bundle, start, library), made)
        note = f"run {start.run} keeps the library that it began with, {made.library}; start a new run to use this one"
        model = _kind_of(bundle)(bundle, start, self._stored_library(start.run, made))
        return Fitted(model, made, notes=() if made.is_library_sent else (note,))

    def _stored_library(self, run: str, made: Provenance) -> Library:
        if made.library_digest not in self._stored_libraries:
            try:
                library = Library.unpack(self._store.part(Address(run, ""), _LIBRARY_PART) or b"")
            except zlib.error:
                raise InputError("model_mismatch", f"its copy of library {made.library} is damaged") from None
            self._stored_libraries[made.library_digest] = library
        return self._stored_libraries[made.library_digest]


def _kind_of(bundle: Bundle) -> ModelKind:
    return MODELS[bundle.manifest.network.type]


def _provenance(bundle: Bundle, library: Library | None) -> Provenance:
    names = bundle.manifest.name, library.name if library else ""
    return Provenance(*names, VERSION, bundle.digest, library.digest if library else "")


def _in_words(made: Provenance) -> str:
    return f"model {made.model} and library {made.library}" if made.library else f"model {made.model}"
