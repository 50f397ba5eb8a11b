"""The scale, the beam's energy and the info strip of an SEM image, as each maker records them."""

import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from tifffile import TiffFile

from semwire_node.instruments.readers.contents import UM_PER_UNIT, PixelSize, companion, pixel_size

_TESCAN_TAG = 50431
_PHENOM_TAG = 34683
# Zeiss's `Pixel Size` is that of a picture of this width, whatever was stored.
_ZEISS_WIDTH = 1024


class Tags(NamedTuple):
    pixel_um: PixelSize | None = None
    beam_kv: float | None = None
    rows: int = 0
    """Those above the info strip, if the maker gives them and not `strip_rows`."""
    strip_rows: int = 0


def tags_of(file: TiffFile) -> Tags:
    """ImageJ's and OME's scales go first, for a picture that was edited may still carry its maker's tags."""
    page = file.pages.first
    found = [_imagej(file), _ome(file.ome_metadata or ""), _tescan(page.tags.valueof(_TESCAN_TAG, b""))]
    found += [_zeiss(file.sem_metadata or {}, page.imagewidth), _fei(file.fei_metadata or {})]
    found.append(_phenom(page.tags.valueof(_PHENOM_TAG, "")))
    return Tags._make(next(filter(None, values), values[0]) for values in zip(*found, strict=True))


def tags_beside(path: Path) -> Tags | None:
    """Tescan writes them to a file of their own."""
    header = companion(path, f"{path.stem}-{path.suffix[1:]}.hdr")
    return _tescan(header.read_bytes()) if header else None


def _tescan(text: bytes) -> Tags:
    found = re.findall(rb"\b(PixelSize[XY]|ImageStripSize|HV)=([-+.,\deE]+)", text)
    keys = {key.decode(): float(value.replace(b",", b".")) for key, value in found}
    size = pixel_size(keys.get("PixelSizeY"), keys.get("PixelSizeX"), unit="m")
    return Tags(size, keys.get("HV", 0) / 1000 or None, strip_rows=int(keys.get("ImageStripSize", 0)))


def _zeiss(tags: dict[str, Any], width: int) -> Tags:
    """An entry is its title, its value and its unit."""
    beam_kv = None
    if len(energy := tags.get("ap_actualkv", ())) == 3:
        beam_kv = energy[1] / (1000 if energy[2] == "V" else 1)
    for key, pixels in (("ap_image_pixel_size", 1), ("ap_pixel_size", width / _ZEISS_WIDTH), ("ap_width", width)):
        if len(entry := tags.get(key, ())) == 3 and (size := pixel_size(None, entry[1] / pixels, unit=entry[2])):
            return Tags(size, beam_kv)
    return Tags(None, beam_kv)


def _fei(tags: dict[str, Any]) -> Tags:
    def number(section: str, key: str) -> float:
        value = tags.get(section, {}).get(key)
        return float(value) if isinstance(value, int | float) else 0.0

    size = pixel_size(number("Scan", "PixelHeight"), number("Scan", "PixelWidth"), unit="m")
    beam_kv = (number("Beam", "HV") or number("DatabarData", "flAccV")) / 1000
    return Tags(size, beam_kv or None, int(number("Image", "ResolutionY")))


def _phenom(xml: str | bytes) -> Tags:
    text = (xml.decode("utf-8", "replace") if isinstance(xml, bytes) else xml).strip("\0 \r\n")
    if "<FeiImage" not in text:
        return Tags()
    root = ElementTree.fromstring(text)

    def quantity(path: str, factors: dict[str, float]) -> float:
        entry = root.find(path)
        return 0.0 if entry is None else abs(float(entry.text or 0)) * factors.get(entry.get("unit", ""), 0)

    size = pixel_size(quantity("pixelHeight", UM_PER_UNIT), quantity("pixelWidth", UM_PER_UNIT))
    beam_kv = quantity(".//highVoltage", {"kV": 1, "V": 1e-3, "": 1})
    return Tags(size, beam_kv or None, strip_rows=int(root.findtext("databarHeight") or 0))


def _imagej(file: TiffFile) -> Tags:
    settings = file.imagej_metadata or {}
    across_unit = str(settings.get("unit", "")).replace("\\u00B5", "µ")
    down_unit = str(settings.get("yunit", across_unit)).replace("\\u00B5", "µ")
    per_unit = file.pages.first.resolution
    across, down = (
        UM_PER_UNIT.get(unit.casefold(), 0) / pixels if pixels else 0
        for unit, pixels in zip((across_unit, down_unit), per_unit, strict=True)
    )
    return Tags(pixel_size(down, across))


def _ome(xml: str) -> Tags:
    pixels = ElementTree.fromstring(xml).find(".//{*}Pixels") if xml else None
    if pixels is None:
        return Tags()
    down, across = (
        float(pixels.get(key, 0)) * UM_PER_UNIT.get(pixels.get(f"{key}Unit", "µm").casefold(), 0)
        for key in ("PhysicalSizeY", "PhysicalSizeX")
    )
    return Tags(pixel_size(down, across))
