"""A folder with one map for each element, and usually a BSE image."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from semwire_node.chemistry.atoms import NUMBER
from semwire_node.instruments.readers import images, signals
from semwire_node.instruments.readers.contents import Contents, Given, Unreadable, listed
from semwire_node.instruments.readers.elements import Named, elements_in
from semwire_node.instruments.readers.grids import read_grid
from semwire_node.instruments.readers.tints import intensities
from semwire_node.instruments.readers.values import Window, contents_of

_GRIDS = (".csv", ".txt", ".tsv", ".dat", ".xlsx")
_JEOL = (".img", ".map")
_LOSSY = (".jpg", ".jpeg")
# The best kind of image first. CP and SL are a JEOL microprobe's names.
_IMAGES = [
    re.compile(rf"(?<![A-Za-z])(?:{words})(?![A-Za-z])")
    for words in (
        r"(?i:bse|bei|bed|bsd|asb|compo?|backscatter\w*)|CP",
        r"(?i:electron|image|img|gr[ae]y|video)",
        r"SEI?|SL|(?i:sei|sed)",
    )
]
_NO_IMAGE = re.compile(r"(?i)(?<![a-z])(topo\w*|layered|overlay|mix|cl)(?![a-z])")


class _Map(NamedTuple):
    file: Path
    named: Named
    found: Contents


def read_element_maps(folder: Path, given: Given) -> Contents:
    files = [file for file in sorted(folder.iterdir()) if not file.name.startswith((".", "~$"))]
    readable = [file for file in files if file.is_file() and file.suffix.lower() in (*images.SUFFIXES, *_GRIDS, *_JEOL)]
    titles = [signals.title_of(file) if file.suffix.lower() == ".map" else file.stem for file in readable]
    elements = dict(zip(readable, elements_in(titles), strict=True))
    maps = _element_maps({file: named for file, named in elements.items() if named}, given)
    if len(maps) < 2:
        others = [file.name for file in files if file not in [each.file for each in maps]]
        cause = f"it has no fields.xml, and {len(maps)} element maps; name two or more like Si.tif or Fe_Ka.csv"
        if others:
            cause += f". These name no element, or hold no map: {listed(others)}"
        raise Unreadable(cause)
    contents = _stacked(maps)
    used = [each.file for each in maps]
    unnamed = [file for file in readable if not elements[file] or file.suffix.lower() == ".img"]
    for file in [] if given.image else _likely_images(unnamed):
        if picture := _read_plane(file, given, is_image=True):
            contents.take_image(picture, file.name)
        if contents.image is not None:
            used.append(file)
            break
    contents.leave_out("files", [file.name for file in files if file not in used])
    return contents


def _element_maps(elements: dict[Path, Named], given: Given) -> list[_Map]:
    """One for each element: by its K line if there is a choice, and then by the plainest name."""
    maps: dict[str, _Map] = {}
    ranks = {
        file: (named.shell in ("l", "m"), bool(named.doubt), named.other_words, len(file.stem))
        for file, named in elements.items()
    }
    for file in sorted(ranks, key=lambda file: ranks[file]):
        named = elements[file]
        rival = maps.get(named.symbol)
        if file.suffix.lower() in (*_LOSSY, ".img") or (rival and ranks[rival.file] < ranks[file]):
            continue
        if found := _read_plane(file, given, is_image=False):
            if rival:
                raise Unreadable(f"{rival.file.name} and {file.name} are both maps of {named.symbol}; keep one")
            maps[named.symbol] = _Map(file, named, found)
    return _of_one_size(sorted(maps.values(), key=lambda each: NUMBER[each.named.symbol]))


def _of_one_size(maps: list[_Map]) -> list[_Map]:
    """A picture of another size, with other words in its name, only happens to have a symbol among them."""
    shapes = {each.file: each.found.image.shape[:2] for each in maps if each.found.image is not None}
    if not shapes:
        return []
    usual = Counter(shapes.values()).most_common(1)[0][0]
    plainest = min(each.named.other_words for each in maps)
    for each in maps:
        shape = shapes[each.file]
        if shape != usual and (each.named.other_words == plainest or each.file.suffix.lower() in _GRIDS):
            raise Unreadable(f"{each.file.name} is {shape[0]} x {shape[1]}, but other maps are {usual[0]} x {usual[1]}")
    return [each for each in maps if shapes[each.file] == usual]


def _stacked(maps: list[_Map]) -> Contents:
    planes = [each.found.image for each in maps if each.found.image is not None]
    # One element may be absent from the last rows, but a strip is drawn on all maps alike.
    top = max(map(images.strip_top, planes))
    windows = []
    notes: dict[str, list[str]] = {}
    for (file, named, found), plane in zip(maps, planes, strict=True):
        images.cut_strip(found, top)
        values, doubt = intensities(plane[:top], file.name)
        windows.append(Window(named.symbol, values, named.doubt or doubt))
        for note in found.notes:
            notes.setdefault(note, []).append(file.name)
    contents = contents_of(windows)
    contents.notes += [f"{listed(names)}: {note}" for note, names in notes.items()]
    contents.pixel_um = next((each.found.pixel_um for each in maps if each.found.pixel_um), None)
    contents.beam_kv = next((each.found.beam_kv for each in maps if each.found.beam_kv), None)
    return contents


def _likely_images(files: list[Path]) -> list[Path]:
    """The best first. A picture goes before a text of the same name, which may be only its description."""
    ranks = {}
    for file in files:
        kind = next((rank for rank, words in enumerate(_IMAGES) if words.search(file.stem)), None)
        if file.suffix.lower() == ".img":
            ranks[file] = kind or 0, False
        elif kind is not None and not _NO_IMAGE.search(file.stem):
            ranks[file] = kind, file.suffix.lower() in _GRIDS
    return sorted(ranks, key=lambda file: ranks[file])


def _read_plane(file: Path, given: Given, is_image: bool) -> Contents | None:
    if file.suffix.lower() in _GRIDS:
        return read_grid(file, given.encoding)
    if file.suffix.lower() in _JEOL:
        return signals.read_signals(file, Given())
    try:
        return images.read_image(file, given) if is_image else images.read_tagged(file, as_values=True)
    except (OSError, ValueError) as error:
        if isinstance(error, PermissionError):
            raise
        raise Unreadable(f"{file.name} is damaged or cut short ({error})") from None
