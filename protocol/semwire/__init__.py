"""The semwire client: send tiles and points to a worker, and receive its maps."""

from semwire.acquisition import Acquisition
from semwire.client import Worker, connect
from semwire.errors import InputError, ProtocolError, SemwireError, WorkerError, WorkerTimeout
from semwire.field import Field
from semwire.library import PhaseSpectrum
from semwire.messages import EnergyAxis, Estimate, FieldInfo, Phase, RunInfo
from semwire.mirror import Region, Result
from semwire.run import Run
from semwire.subscription import Subscription, subscribe

__all__ = [
    "Acquisition",
    "EnergyAxis",
    "Estimate",
    "Field",
    "FieldInfo",
    "InputError",
    "Phase",
    "PhaseSpectrum",
    "ProtocolError",
    "Region",
    "Result",
    "Run",
    "RunInfo",
    "SemwireError",
    "Subscription",
    "Worker",
    "WorkerError",
    "WorkerTimeout",
    "connect",
    "subscribe",
]
