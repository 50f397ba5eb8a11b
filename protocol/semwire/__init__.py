"""The semwire client: send tiles and points to a worker, and receive its maps."""

from semwire.acquisition import Acquisition
from semwire.band import Band
from semwire.client import Worker, connect
from semwire.defects import Defect, Flag
from semwire.errors import InputError, ProtocolError, SemwireError, WorkerError, WorkerTimeout
from semwire.field import Field
from semwire.library import PhaseSpectrum
from semwire.messages import EnergyAxis, Estimate, FieldInfo, Phase, RunInfo
from semwire.mirror import Region, Result
from semwire.run import Run
from semwire.strip import Strip
from semwire.subscription import Subscription, subscribe

__all__ = [
    "Acquisition",
    "Band",
    "Defect",
    "EnergyAxis",
    "Estimate",
    "Field",
    "FieldInfo",
    "Flag",
    "InputError",
    "Phase",
    "PhaseSpectrum",
    "ProtocolError",
    "Region",
    "Result",
    "Run",
    "RunInfo",
    "SemwireError",
    "Strip",
    "Subscription",
    "Worker",
    "WorkerError",
    "WorkerTimeout",
    "connect",
    "subscribe",
]
