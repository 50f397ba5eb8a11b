"""`semwire serve`"""

import gc
import logging
import sys
import threading
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import psutil
from prometheus_client import start_http_server
from threadpoolctl import threadpool_limits

from semwire_node.assembly import build_engine
from semwire_node.cli.signals import stop_on_signals
from semwire_node.engine.host import Host
from semwire_node.engine.schedule import Room
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.offer import Offer, check_makes_maps
from semwire_node.phases.library import Library
from semwire_node.stages.pipeline import Pipeline
from semwire_node.warmup import warm_up
from semwire_node.worker.config import WorkerConfig
from semwire_node.worker.dispatch import Dispatcher
from semwire_node.worker.journal.journal import Journal
from semwire_node.worker.keyring import Keyring
from semwire_node.worker.logs import log_as_json
from semwire_node.worker.loop import JobPool
from semwire_node.worker.server import Server

log = logging.getLogger(__name__)

# The interpreter, the compiled kernels, the sessions and the messages in flight.
_BASE_MB = 400
_MODELS_FOLDER = "models"


class _Models:
    """This opens bundles as the configuration says, and keeps the stages of each by its digest."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self.pipelines: dict[str, Pipeline] = {}

    def open(self, path: Path) -> Bundle:
        bundle = Bundle(path, self._config.device, self._config.threads)
        check_makes_maps(bundle)
        for name, placement in bundle.placements.items():
            log.info("block placed", extra={"model": bundle.manifest.name, "block": name, "where": placement.where})
        self.pipelines[bundle.digest] = Pipeline.of(bundle, self._config.stages, self._config.device)
        return bundle

    def add(self, path: Path) -> Bundle:
        """While the worker runs."""
        bundle = self.open(path)
        self.compile([bundle])
        return bundle

    def compile(self, bundles: Sequence[Bundle]) -> None:
        slow = threading.Timer(4, print, ["compiling for this machine, once: about a minute"], {"file": sys.stderr})
        slow.daemon = True
        slow.start()
        # The engine's matrices are small: more BLAS threads only spin, and make sums depend on their number.
        threadpool_limits(1, "blas")
        for bundle in bundles:
            self.pipelines[bundle.digest].warm_up()
            warm_up(bundle)
        slow.cancel()


def run(args: Namespace) -> None:
    gc.freeze()  # spares the rest of the start from searching all that was imported
    config = WorkerConfig.load(args.config, vars(args))
    log_as_json(config.log_level)
    models = _Models(config)
    bundles = list(map(models.open, config.model))
    bundle = bundles[0]
    offer = Offer(bundles, config.data_dir / _MODELS_FOLDER, models.add)
    library = _read_library(config.library, config.encoding) if config.library else None
    room = Room(config.limits.open_fields, ((config.limits.memory_mb or _usable_mb()) - _BASE_MB) * 1e6)
    keyring = Keyring(config.keys_dir) if config.keys_dir else None
    for_cameras = bundle.manifest.network.type == "unet"
    with (
        closing(Server(config.endpoint, keyring)) as server,
        closing(Journal(config.data_dir, bundle.manifest.name, for_cameras)) as journal,
        closing(JobPool(server.inbox)) as jobs,
    ):
        engine = build_engine(
            offer,
            library,
            pipeline=models.pipelines[bundle.digest],
            pipelines=models.pipelines,
            host=Host(journal, jobs.run),
            room=room,
            read_library=_read_sent_library,
        )
        if config.metrics_port:
            start_http_server(config.metrics_port, "127.0.0.1", server.metrics.registry)
        models.compile(bundles)
        dispatcher = Dispatcher(engine, journal, config.limits)
        # A full collection over Numba's objects would stall both threads for tens of milliseconds.
        gc.freeze()
        stop_on_signals(server.stop, args.until_eof)
        print(
            f"ready on {server.endpoint} with model {bundle.manifest.name} on {bundle.provider.upper()}; "
            f"it offers {', '.join(offer.names())}; "
            f"{len(engine.runs)} stored runs in {config.data_dir}",
            flush=True,
        )
        server.serve(dispatcher, bundle)
    log.info("stopped")


def _read_library(paths: Sequence[Path], encoding: str | None) -> Library | None:
    from semwire_node.instruments.readers.libraries import read_library  # most workers start without the readers

    return read_library(paths, encoding)


def _usable_mb() -> float:
    """Three quarters of the machine's memory, or of its container's."""
    total = psutil.virtual_memory().total
    cap = Path("/sys/fs/cgroup/memory.max")
    if cap.exists() and (text := cap.read_text().strip()).isdigit():
        total = min(total, int(text))
    return 0.75 * total / 1e6


def _read_sent_library(packed: bytes) -> Library:
    from semwire_node.instruments.readers.libraries import read_sent_library

    return read_sent_library(packed)
