"""Lists of runs and of fields, which the worker gives a page at a time."""

from dataclasses import replace

from semwire.client.session import Session
from semwire.errors import InputError
from semwire.wire.messages import ListRuns, RunInfo, Runs

_PAGE_ENTRIES = 10_000


def describe_run(session: Session, name: str, identity: str = "", field: str | None = None) -> RunInfo:
    """The run with this one field, or with none."""
    query = ListRuns(session.new_ref(), name, identity=identity, field=field, limit=0 if field is None else 1)
    return session.ask(query, f"run {name}").runs[0]


def list_runs(session: Session) -> tuple[RunInfo, ...]:
    return tuple(run for page in _pages(session, None, "") for run in page.runs)


def list_fields(session: Session, name: str, identity: str) -> RunInfo:
    """The run with all its fields."""
    pages = [page.runs[0] for page in _pages(session, name, identity)]
    return replace(pages[-1], fields=tuple(field for page in pages for field in page.fields))


def _pages(session: Session, run: str | None, identity: str) -> list[Runs]:
    pages: list[Runs] = []
    while not pages or pages[-1].more:
        after = ""
        if pages:
            after = pages[-1].runs[-1].identity if run is None else pages[-1].runs[0].fields[-1].identity
        query = ListRuns(session.new_ref(), run, identity=identity, limit=_PAGE_ENTRIES, after=after)
        try:
            pages.append(session.ask(query, "the list of runs" if run is None else f"run {run}"))
        except InputError as error:
            if error.code != "list_changed":
                raise
            pages.clear()
    return pages
