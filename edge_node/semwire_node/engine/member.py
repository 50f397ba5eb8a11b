"""The engine's entry for one target."""

from dataclasses import dataclass

from semwire_node.engine.host import Address
from semwire_node.engine.target import Target, TargetStatus


@dataclass(frozen=True, eq=False, slots=True)
class Member:
    """A member is a target under its name in a run."""

    address: Address
    identity: str
    kind: str
    target: Target


Statuses = dict[Member, TargetStatus]
