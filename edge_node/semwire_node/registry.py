"""Kinds of a thing, each loaded only when it is used, so that the core imports none of them."""

import pkgutil
from collections.abc import Mapping
from importlib.util import find_spec

from semwire.errors import InputError


class Registry[T]:
    """A registry finds a class or a function by a short name."""

    def __init__(self, what: str, addresses: Mapping[str, str]) -> None:
        """An address is `module:name`."""
        self._what = what
        self._addresses = addresses

    def __contains__(self, name: str) -> bool:
        """False also for a kind whose folder has been removed."""
        if name not in self._addresses:
            return False
        module = self._addresses[name].partition(":")[0]
        package = module.rpartition(".")[0]
        return find_spec(package) is not None and find_spec(module) is not None

    def __getitem__(self, name: str) -> T:
        if name not in self:
            known = ", ".join(each for each in self._addresses if each in self)
            raise InputError("bad_value", f"there is no {self._what} {name!r:.40}; there are {known}")
        return pkgutil.resolve_name(self._addresses[name])
