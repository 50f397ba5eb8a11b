"""A folder that an instrument writes maps into, and which of them are finished."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from semwire_node.instruments.readers import MAP_SUFFIXES
from semwire_node.instruments.readers.jeol import view_of


class Folder:
    def __init__(self, path: Path, settle_s: float) -> None:
        os.listdir(path)
        self._path = path
        self._settle_s = settle_s
        self._seen: dict[Path, tuple[object, float]] = {}
        self._given: dict[Path, object] = {}

    @property
    def waiting(self) -> bool:
        return any(self._given.get(path) != state for path, (state, _) in self._seen.items())

    def finished(self, now_s: float) -> Iterator[Path]:
        """Maps that, with the files that belong to them, have stayed as they are for `settle_s`."""
        entries = sorted(entry for entry in self._path.iterdir() if not entry.name.startswith((".", "~")))
        states: dict[str, list[object]] = defaultdict(list)
        maps = []
        for entry in entries:
            try:
                files = sorted(entry.rglob("*")) if entry.is_dir() else [entry]
                states[_set_of(entry)] += [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
            except OSError:  # renamed while we looked, or still locked
                continue
            if entry.suffix.lower() in MAP_SUFFIXES or entry.is_dir():
                maps.append(entry)
        for path in maps:
            if path not in self._seen or self._seen[path][0] != states[_set_of(path)]:
                self._seen[path] = states[_set_of(path)], now_s
        self._seen = {path: self._seen[path] for path in maps}
        for path, (state, since_s) in self._seen.items():
            if now_s - since_s >= self._settle_s and self._given.get(path) != state:
                self._given[path] = state
                yield path

    def try_again(self, path: Path, now_s: float) -> None:
        """After `settle_s`, even if it does not change."""
        self._seen[path] = self._given.pop(path), now_s


def _set_of(path: Path) -> str:
    """What the files of one map share. EDAX adds `_Img` for the image, and JEOL numbers the files of a view."""
    if path.suffix.lower() in (".pts", ".img"):
        return view_of(path)
    return path.name if path.is_dir() else path.stem.casefold().removesuffix("_img")
