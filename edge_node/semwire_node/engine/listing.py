"""Lists of runs and of targets, in pages that fit a reply."""

from collections.abc import Iterable, Iterator

from semwire.errors import InputError
from semwire.wire.messages import EnergyAxis, FieldInfo, ListRuns, RunInfo, Runs
from semwire_node.engine.member import Member
from semwire_node.engine.run import HostedRun
from semwire_node.engine.target import Describe

# A quarter of what a reply's header may take; and more than an entry takes besides its names.
_PAGE_BYTES = 1 << 20
_ENTRY_BYTES = 300


def list_runs(runs: Iterable[HostedRun], query: ListRuns) -> Runs:
    page, more = _page((run.info() for run in _after(runs, query.after)), query.limit)
    return Runs(query.ref, page, more=more)


def list_members(run: HostedRun, query: ListRuns) -> Runs:
    members = run.members.values() if query.field is None else [run.member(query.field)]
    entries: Iterator[FieldInfo] = (member.target.answer(Describe())() for member in _after(members, query.after))
    page, more = _page(entries, query.limit)
    return Runs(query.ref, (run.info(page),), more=more)


def _after[Listed: (HostedRun, Member)](listed: Iterable[Listed], identity: str) -> Iterator[Listed]:
    rest = iter(listed)
    if identity and not any(each.identity == identity for each in rest):
        raise InputError("list_changed", "the last entry of the page before has been deleted; start the list again")
    return rest


def _page[Entry: (RunInfo, FieldInfo)](entries: Iterator[Entry], limit: int | None) -> tuple[tuple[Entry, ...], bool]:
    """The first entries, and whether there are more."""
    if limit is None:
        return tuple(entries), False
    page: list[Entry] = []
    room = _PAGE_BYTES
    for entry in entries:
        if len(page) >= limit or room <= 0:
            return tuple(page), True
        page.append(entry)
        room -= _ENTRY_BYTES + len(" ".join(_names(entry)).encode())
    return tuple(page), False


def _names(entry: RunInfo | FieldInfo) -> tuple[str, ...]:
    if isinstance(entry, FieldInfo):
        return (entry.name,)
    channels = () if isinstance(entry.channels, EnergyAxis) else entry.channels
    return entry.name, entry.model, entry.library, *channels
