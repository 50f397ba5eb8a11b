"""The semwire client: send tiles and points to a worker, and receive its maps."""

from semwire.client.block import BlockProgress
from semwire.client.field import Field
from semwire.client.instrument import Instrument, Site, site_grid
from semwire.client.library import PhaseSpectrum
from semwire.client.run import Run
from semwire.client.strip import Strip
from semwire.client.subscription import Subscription, subscribe
from semwire.client.terms import Acquisition
from semwire.client.worker import Worker, connect
from semwire.errors import HealthWarning, InputError, ProtocolError, SemwireError, WorkerError, WorkerTimeout
from semwire.maps.band import Band
from semwire.maps.defects import Defect, Flag
from semwire.maps.mirror import Region, Result
from semwire.wire.messages import (
    AddPoints,
    AddTile,
    Concern,
    EnergyAxis,
    Estimate,
    FieldInfo,
    Phase,
    Registration,
    RunInfo,
)

__all__ = [
    "Acquisition",
    "AddPoints",
    "AddTile",
    "Band",
    "BlockProgress",
    "Concern",
    "Defect",
    "EnergyAxis",
    "Estimate",
    "Field",
    "FieldInfo",
    "Flag",
    "HealthWarning",
    "InputError",
    "Instrument",
    "Phase",
    "PhaseSpectrum",
    "ProtocolError",
    "Region",
    "Registration",
    "Result",
    "Run",
    "RunInfo",
    "SemwireError",
    "Site",
    "Strip",
    "Subscription",
    "Worker",
    "WorkerError",
    "WorkerTimeout",
    "connect",
    "site_grid",
    "subscribe",
]
