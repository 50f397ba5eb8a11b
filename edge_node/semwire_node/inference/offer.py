"""The models that a worker offers: those that it was started with, and any in its folder of models."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from semwire.errors import InputError
from semwire_node.inference.bundle import MANIFEST, Bundle, digest_of, read_manifest
from semwire_node.inference.model import MODELS


class _Listed(NamedTuple):
    name: str
    digest: str
    path: Path


class Offer:
    """The folder is looked at whenever a model is asked for. A bundle that was opened stays, whatever becomes of it."""

    def __init__(
        self, bundles: Sequence[Bundle], folder: Path | None = None, open_bundle: Callable[[Path], Bundle] = Bundle
    ) -> None:
        """The first bundle is the default."""
        self.default = bundles[0]
        self.given = bundles
        self._folder = folder
        self._open_bundle = open_bundle
        self._opened = {bundle.digest: bundle for bundle in bundles}
        self._fixed = [_Listed(bundle.manifest.name, bundle.digest, bundle.path) for bundle in bundles]
        for bundle in bundles:
            check_makes_maps(bundle)
            _only(bundle.manifest.name, self._fixed)

    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.name for each in self._listed()))

    def named(self, name: str | None) -> Bundle:
        if name is None:
            return self.default
        listed = self._listed()
        if all(each.name != name for each in listed):
            remedy = f"; copy its bundle into {self._folder.name}/ in the worker's data folder" if self._folder else ""
            raise InputError(
                "model_mismatch", f"this worker has no model {name!r:.60}, only {', '.join(self.names())}{remedy}"
            )
        return self._open(_only(name, listed))

    def with_digest(self, digest: str) -> Bundle | None:
        if digest in self._opened:
            return self._opened[digest]
        return next((self._open(each) for each in self._listed() if each.digest == digest), None)

    def _open(self, listed: _Listed) -> Bundle:
        bundle = self._opened.get(listed.digest)
        if bundle is None or bundle.manifest.name != listed.name:
            try:
                bundle = self._open_bundle(listed.path)
            except OSError as error:
                raise InputError("bad_bundle", f"model {listed.name} is not whole: {error}") from None
            self._opened[bundle.digest] = bundle
        return bundle

    def _listed(self) -> list[_Listed]:
        listed = list(self._fixed)
        for file in sorted(self._folder.glob(f"*/{MANIFEST}")) if self._folder else ():
            with suppress(InputError, OSError):  # it may be on its way in or out
                values = read_manifest(file.parent)
                listed.append(_Listed(str(values.get("name")), digest_of(values), file.parent))
        return listed


def check_makes_maps(bundle: Bundle) -> None:
    if (kind := bundle.manifest.network.type) not in MODELS:
        raise InputError("bad_bundle", f"bundle {bundle.manifest.name}, of type {kind}, makes no maps")


def _only(name: str, listed: list[_Listed]) -> _Listed:
    first, *others = (each for each in listed if each.name == name)
    for other in others:
        if other.digest != first.digest:
            raise InputError(
                "bad_bundle",
                f"{first.path} and {other.path} are both called {name}; change the name in one's {MANIFEST}",
            )
    return first
