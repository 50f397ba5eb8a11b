"""The worker's logic in this process, joined to its peers with no sockets. Dropping it unsaved is what a kill does."""

from semwire import InputError
from semwire.maps.mirror import Mirror
from semwire.wire import messages as m
from semwire.wire.codec import encode
from semwire_node.assembly import build_engine
from semwire_node.engine.host import Host
from semwire_node.engine.target import Cursor
from semwire_node.fields.target import GetLive
from semwire_node.worker.arrivals import Arrival
from semwire_node.worker.config import Limits
from semwire_node.worker.dispatch import Dispatcher
from semwire_node.worker.journal.journal import Journal


class Rig(Dispatcher):
    """A dispatcher whose clock and jobs are in the test's hands."""

    def __init__(self, bundle, journal, library, room, pipeline, limits):
        self.bundle = bundle
        self.now_s = 0.0
        self.held_jobs = None
        """While this is a list, jobs wait in it."""
        host = Host(journal, self._run_job)
        super().__init__(build_engine(bundle, library, pipeline=pipeline, host=host, room=room), journal, limits)

    def _run_job(self, job):
        job.run() if self.held_jobs is None else self.held_jobs.append(job)

    def deliver(self, peer, *requests):
        """As one batch, with no computing."""
        self.engine.set_time(self.now_s)
        self.handle([Arrival.of(peer, request, encode(request)) for request in requests])
        return [reply for _, reply in self.take_replies()]


def started(bundle, folder, library=None, room=None, pipeline=None, **limits):
    journal = Journal(folder, bundle.manifest.name)
    try:
        return Rig(bundle, journal, library, room, pipeline, Limits(**limits))
    except InputError:
        journal.close()
        raise


def restarted(worker, bundle=None, **options):
    worker.journal.close()
    return started(bundle or worker.bundle, worker.journal.path.parent, **options)


def exchange(worker, peer, *requests):
    """Every reply and update that these requests lead to, once the worker is idle."""
    replies = worker.deliver(peer, *requests)
    while True:
        while worker.busy:
            worker.advance(1 << 60)
            replies += [reply for _, reply in worker.take_replies()]
        replies += [update for _, update in worker.take_updates()]
        if not worker.busy:
            return replies


def live_part(engine, name="A1", run="run"):
    return engine.roster.ask(engine.run(run).member(name), GetLive())()


def status_of(engine, name="A1", run="run"):
    return engine.roster.status(engine.run(run).member(name))


def shown(engine, name="A1", run="run"):
    """The map that a new subscriber would get now."""
    return Mirror().apply(engine.roster.updates_since(engine.run(run).member(name), Cursor()).message)


def follow(mirror, member):
    """Bring a mirror up to date with a field."""
    update = member.target.updates_since(Cursor(mirror.revision))
    unchanged = m.GetResult(1, *member.address, mirror.revision)
    return mirror.apply(update.message if update else member.target.answer(unchanged)())


def result(worker, field="A1", run="run"):
    (change,) = exchange(worker, b"reader", m.GetResult(1, run, field))
    return Mirror().apply(change)
