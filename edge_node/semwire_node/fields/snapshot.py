"""A field's results in the store: the model's map with its phase sums, and the overlay of its stages."""

from collections.abc import Callable, Generator
from typing import Any

from semwire_node.arrays import complete
from semwire_node.engine.parts import Parts
from semwire_node.engine.target import Sums
from semwire_node.fields.published import PublishedMap
from semwire_node.packing import pack, unpack


class DamagedSnapshot(Exception):
    """A part that was stored is missing or unreadable. The field's input can make it again."""

    def __init__(self, part: str) -> None:
        super().__init__(f"its stored {part} is damaged")
        self.is_overlay = part in ("refined", "found")


def map_parts(published: PublishedMap, sums: Sums) -> Generator[int, None, dict[str, bytes]]:
    return {"sums": pack(sums), "map": (yield from published.pack())}


def fit_parts(kept: Any) -> dict[str, bytes]:
    return {} if kept is None else {"fit": pack(kept)}


def read_fit(parts: Parts) -> Any:
    """None if it is missing or damaged. The field's input then gives nearly the same."""
    try:
        return _read(parts, "fit", unpack)
    except DamagedSnapshot:
        return None


def overlay_parts(refined: PublishedMap, found: dict[str, Any]) -> dict[str, bytes]:
    return {"refined": complete(refined.pack()), "found": pack(found)}


def read_map(parts: Parts, shape: tuple[int, int], part: str = "map") -> PublishedMap:
    return _read(parts, part, lambda packed: PublishedMap.unpack(shape, packed))


def read_overlay(parts: Parts, shape: tuple[int, int]) -> tuple[PublishedMap, dict[str, Any]]:
    """Its map, and the regions, defects and diagram that the stages found."""
    return read_map(parts, shape, "refined"), _read(parts, "found", unpack)


def read_sums(parts: Parts) -> Sums:
    return _read(parts, "sums", unpack)


def _read[T](parts: Parts, part: str, decode: Callable[[bytes], T]) -> T:
    try:
        return decode(parts.get(part) or b"")
    except MemoryError:
        raise
    except Exception as error:  # zlib, msgpack and numpy each have their own ways of failing on damaged bytes
        raise DamagedSnapshot(part) from error
