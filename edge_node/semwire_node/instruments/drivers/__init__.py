"""Microscopes that `semwire acquire` can drive."""

import inspect
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import semwire
from semwire.errors import InputError
from semwire.wire.messages import Channels
from semwire_node.registry import Registry
from semwire_node.settings import Settings


class Driver(semwire.Instrument, Protocol):
    """A driver is an instrument that can also say how its run is calibrated. It may have `notes` for the report."""

    @property
    def pixel_um(self) -> float | None: ...

    @property
    def channels(self) -> Channels: ...

    @property
    def beam_kv(self) -> float | None: ...


_SHIPPED = Registry[tuple[type[Settings], Callable[[Any, list[semwire.Site], Path], Driver]]](
    "instrument",
    {
        "simulator": "semwire_node.instruments.drivers.simulated:KIND",
        "map": "semwire_node.instruments.drivers.stored:KIND",
        "phenom": "semwire_node.instruments.drivers.phenom:KIND",
    },
)


def load_driver(kind: str, settings: dict[str, Any], sites: list[semwire.Site], source: Path) -> Driver:
    """`kind` is a shipped one, or `module:Class`. `source` is the file that the settings are from."""
    if ":" not in kind:
        model, make = _SHIPPED[kind.casefold()]
        return make(model.parse(settings, f"{source}, instrument"), sites, source.parent)
    try:
        factory = pkgutil.resolve_name(kind)
        inspect.signature(factory).bind(**settings)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError("bad_settings", f"{source}: instrument {kind} cannot be used: {error}") from None
    driver = factory(**settings)
    needed = "pixel_um", "channels", "beam_kv", "settle_s", "max_dwell_s", "move_to", "scan", "measure"
    if missing := [name for name in needed if not hasattr(driver, name)]:
        raise InputError("bad_settings", f"{source}: instrument {kind} lacks {', '.join(missing)}")
    return driver
