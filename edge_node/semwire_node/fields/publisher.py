"""The one owner of a field's record. Whatever peers can see changes here, in `publish`."""

import zlib
from dataclasses import replace
from typing import Any

from semwire_node.engine.class_table import ClassTable
from semwire_node.fields.admission import Intake, with_input
from semwire_node.fields.record import NEXT_STATES, FieldRecord


class Publisher:
    def __init__(self, record: FieldRecord, table: ClassTable) -> None:
        self.record = record
        self.classes = table.classes(record.class_ids)
        self.classes_revision = record.revision
        self._table = table
        self._digest: int | None = None

    @property
    def next_revision(self) -> int:
        return self.record.revision + 1

    def receive(self, intake: Intake) -> None:
        """Input is no revision: peers see it once a map reflects it."""
        self.record = with_input(self.record, intake)

    def outdate_map(self) -> None:
        """As if a write had come that the map lacks."""
        received = self.record.received
        self.record = replace(self.record, received=replace(received, writes=received.writes + 1))

    def publish(self, *, new_labels: bool = False, whole: bool = False, skip: int = 0, **changes: Any) -> None:
        """Make these changes to the record, in a new revision.

        `new_labels` says that the model's map is another, which outdates any overlay. `whole` says that the blocks
        that changed are not known.
        """
        before = self.record
        revision = self.next_revision + skip
        state = changes.get("state", before.state)
        assert state is before.state or state in NEXT_STATES[before.state], (before.state, state)
        base_revision = revision if new_labels else before.base_revision
        after = replace(before, revision=revision, base_revision=base_revision, **changes)
        classes = self._table.classes(after.class_ids)
        if classes != self.classes:
            self.classes = classes
            self.classes_revision = revision
            self._digest = None
        elif before.classes_digest not in (None, self._classes_digest()):  # they changed before a restart
            self.classes_revision = revision
        if whole or after.current_overlay != before.current_overlay:
            after = replace(after, whole_revision=revision)
        links = self._table.links(after.class_ids)
        if (after.classes_digest, after.links) != (self._classes_digest(), links):
            after = replace(after, classes_digest=self._classes_digest(), links=links)
        self.record = after

    def has_old_names(self) -> bool:
        """Whether a class looks different now than in the latest revision."""
        if self._table.classes(self.record.class_ids) != self.classes:
            return True
        return self.record.classes_digest not in (None, self._classes_digest())

    def remapped(self) -> list[int]:
        """The classes that are shown as others now than in the latest revision."""
        before = self.record.links
        if before is None:
            return []
        now = self._table.links(self.record.class_ids)
        return [key for key in self.record.class_ids if before.get(key) != now.get(key)]

    def _classes_digest(self) -> int:
        if self._digest is None:
            self._digest = zlib.crc32(repr(self.classes).encode())
        return self._digest
