"""What the fields of one run share under the class-free model."""

from collections.abc import Mapping
from typing import Any

from semwire.wire.messages import EnergyAxis, Phase, Registration, StartRun
from semwire_node.channels import ChannelMap
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.classfree.conditions import Conditions
from semwire_node.inference.classfree.fitting import Fit
from semwire_node.phases.library import Library
from semwire_node.phases.registry import PhaseRegistry

# With element windows, and with spectra, whose minor peaks stand on a continuum.
_NAMING_COUNTS = (1500.0, 8000.0)


class SharedFit:
    """Each field starts from the phases and the conditions that closed fields have settled here."""

    def __init__(self, bundle: Bundle, start: StartRun, library: Library) -> None:
        self.bundle = bundle
        self.all_channels = ChannelMap.identity(len(start.channels))
        self.registry = PhaseRegistry(start.channels, start.beam_kv, library)
        self.start = start
        self.conditions = Conditions(Registration(start.offset or (0, 0)))
        self.counts_for_a_name = _NAMING_COUNTS[isinstance(start.channels, EnergyAxis)]
        self.edition = 0
        """Rises with each correction that moves pixels."""

    def settle(self, fit: Fit) -> None:
        self.registry.settle(fit.ids, fit.added, fit.found)
        self.conditions = self.conditions.left_by(fit.conditions)

    def state(self) -> Any:
        return {"registry": self.registry.state(), "conditions": self.conditions}

    def restore(self, classes: Mapping[int, Phase], state: Any) -> None:
        self.registry.restore(classes, state["registry"])
        if "conditions" in state:
            self.conditions = Conditions.of(state["conditions"])
        else:  # journal format 1
            self.conditions = Conditions(Registration(state["offset"]))
