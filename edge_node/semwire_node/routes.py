"""The one table of requests: who handles each, and for how long the journal keeps it."""

import enum
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from semwire.wire import messages as m
from semwire_node.engine.engine import Engine, Handler
from semwire_node.strips.admission import lines_covered, profiles_covered


class Service(enum.Enum):
    """These parts of the worker handle what is not the engine's."""

    SOCKET = enum.auto()
    """The socket thread answers at once."""
    SUBSCRIBERS = enum.auto()
    SEQUENCER = enum.auto()


class Retention(enum.Enum):
    NEVER = enum.auto()
    UNTIL_SAVED = enum.auto()
    """Until the state that it changed is stored, which is before it is acknowledged."""
    ERASES = enum.auto()
    """The same; and with it goes all that is stored of its run or field. It is taken on a full disk too."""
    WITH_TARGET = enum.auto()
    """For as long as its target."""
    BY_POSITION = enum.auto()
    """Until its target says that the positions it covers have expired. It is not compressed, for a camera's noise
    does not compress, and trying would cost more than segmenting it."""


class Route(NamedTuple):
    handler: Handler | Service
    retention: Retention = Retention.NEVER
    covers: Callable[[Any], range] | None = None

    @property
    def is_input(self) -> bool:
        return self.retention in (Retention.WITH_TARGET, Retention.BY_POSITION)


ROUTES: dict[type, Route] = {
    m.StartRun: Route(Engine.start_run, Retention.UNTIL_SAVED),
    m.DeleteRun: Route(Engine.delete_run, Retention.ERASES),
    m.RenamePhase: Route(Engine.edit_classes, Retention.UNTIL_SAVED),
    m.MergePhases: Route(Engine.edit_classes, Retention.UNTIL_SAVED),
    m.SplitPhase: Route(Engine.correct_model, Retention.UNTIL_SAVED),
    m.TeachPhase: Route(Engine.correct_model, Retention.UNTIL_SAVED),
    m.UnteachPhase: Route(Engine.correct_model, Retention.UNTIL_SAVED),
    m.SetWeight: Route(Engine.edit_classes, Retention.UNTIL_SAVED),
    m.OpenField: Route(partial(Engine.open_target, kind="field"), Retention.UNTIL_SAVED),
    m.OpenStrip: Route(partial(Engine.open_target, kind="strip"), Retention.UNTIL_SAVED),
    m.DiscardField: Route(Engine.discard_target, Retention.ERASES),
    m.AddTile: Route(Engine.write_to_target, Retention.WITH_TARGET),
    m.AddPoints: Route(Engine.write_to_target, Retention.WITH_TARGET),
    m.SetMask: Route(Engine.write_to_target, Retention.WITH_TARGET),
    m.ExcludePixels: Route(Engine.write_to_target, Retention.WITH_TARGET),
    m.AddLines: Route(Engine.write_to_target, Retention.BY_POSITION, lines_covered),
    m.AddProfiles: Route(Engine.write_to_target, Retention.BY_POSITION, profiles_covered),
    m.CloseField: Route(Engine.write_to_target, Retention.UNTIL_SAVED),
    m.Refine: Route(Engine.write_to_target, Retention.UNTIL_SAVED),
    m.GetResult: Route(Engine.ask_target),
    m.GetInputs: Route(Engine.ask_target),
    m.Suggest: Route(Engine.ask_target),
    m.GetRows: Route(Engine.ask_target),
    m.GetPicture: Route(Engine.ask_target),
    m.GetPhases: Route(Engine.sum_phases),
    m.ListRuns: Route(Engine.list_runs),
    m.ListModels: Route(Engine.list_models),
    m.Hello: Route(Service.SOCKET),
    m.Ping: Route(Service.SOCKET),
    m.GetStatus: Route(Service.SOCKET),
    m.Subscribe: Route(Service.SUBSCRIBERS),
    m.Credit: Route(Service.SUBSCRIBERS),
    m.Unsubscribe: Route(Service.SUBSCRIBERS),
    m.Goodbye: Route(Service.SEQUENCER),
}


def check_routes(requests: tuple[type, ...]) -> None:
    for kind in requests:
        if kind not in ROUTES:
            raise ImportError(f"the request {kind.__name__} has no line in {__name__}.ROUTES")
        if issubclass(kind, m.Write) == (ROUTES[kind].retention is Retention.NEVER):
            raise ImportError(f"the route of {kind.__name__} must give a retention if, and only if, it is a write")


check_routes(m.REQUESTS)
