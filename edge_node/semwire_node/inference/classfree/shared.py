"""What the fields of one run share under the class-free model."""

from collections.abc import Mapping
from typing import Any

from semwire.wire.messages import Phase, StartRun
from semwire_node.channels import ChannelMap
from semwire_node.inference.bundle import Bundle
from semwire_node.phases.counting import Mixture
from semwire_node.phases.library import Library
from semwire_node.phases.registry import PhaseRegistry


class SharedFit:
    """Each field starts from the phases and the offset that closed fields have settled here."""

    def __init__(self, bundle: Bundle, start: StartRun, library: Library) -> None:
        self.bundle = bundle
        self.all_channels = ChannelMap.identity(len(start.channels))
        self.registry = PhaseRegistry(start.channels, start.beam_kv, library)
        self.given_offset = start.offset
        self.settled_offset = start.offset or (0, 0)
        self.edition = 0
        """Rises with each correction that moves pixels."""

    def settle(self, ids: list[int], added: Mixture, offset: tuple[int, int]) -> None:
        self.registry.settle(ids, added)
        self.settled_offset = offset

    def state(self) -> Any:
        return {"registry": self.registry.state(), "offset": self.settled_offset}

    def restore(self, classes: Mapping[int, Phase], state: Any) -> None:
        self.registry.restore(classes, state["registry"])
        self.settled_offset = state["offset"]
