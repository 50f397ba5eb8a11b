"""A target's stored results, together with those that wait for the next commit."""

from collections.abc import Iterator, Mapping

from semwire_node.engine.host import Address, Store


class Parts:
    def __init__(self, store: Store, address: Address) -> None:
        self.unsaved: Mapping[str, bytes] = {}
        self._store = store
        self._address = address

    def get(self, name: str) -> bytes | None:
        return self.unsaved.get(name) or self._store.part(self._address, name)

    def between(self, after: str, before: str) -> Iterator[tuple[str, bytes]]:
        """The parts whose names lie between these two. Unsaved ones come last."""
        yield from self._store.parts(self._address, after, before)
        yield from (part for part in self.unsaved.items() if after < part[0] < before)

    def put(self, parts: Mapping[str, bytes]) -> None:
        self.unsaved = {**self.unsaved, **parts}

    def forget_unsaved(self) -> None:
        self.unsaved = {}
