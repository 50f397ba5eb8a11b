"""Putting an engine together from its routes and its kinds of target."""

from collections.abc import Mapping

from semwire_node.engine.engine import Engine
from semwire_node.engine.host import Host
from semwire_node.engine.provenance import LibraryReader, ModelSource
from semwire_node.engine.schedule import Room
from semwire_node.engine.target import TargetKind
from semwire_node.fields.target import FieldKind
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.offer import Offer
from semwire_node.phases.library import Library
from semwire_node.routes import ROUTES, Service
from semwire_node.sampling.gains import Gain, shipped_gain
from semwire_node.stages.pipeline import Pipeline
from semwire_node.strips.target import StripKind


def build_engine(
    models: Bundle | Offer,
    library: Library | None = None,
    *,
    gain: Gain | None = None,
    pipeline: Pipeline | None = None,
    pipelines: Mapping[str, Pipeline] | None = None,
    host: Host | None = None,
    room: Room | None = None,
    read_library: LibraryReader | None = None,
) -> Engine:
    """With no `host` it stores nothing, and runs its jobs at once."""
    host = host or Host()
    kinds: dict[str, TargetKind] = {
        "field": FieldKind(gain or shipped_gain(), pipeline or Pipeline(), {} if pipelines is None else pipelines),
        "strip": StripKind(),
    }
    handlers = {kind: route.handler for kind, route in ROUTES.items() if not isinstance(route.handler, Service)}
    offer = models if isinstance(models, Offer) else Offer([models])
    return Engine(ModelSource(offer, library, host.store, read_library), handlers, kinds, host, room or Room())
