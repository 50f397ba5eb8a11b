"""Opening a bundle: its manifest, checked against its files, and a runtime session for each block."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

from semwire.errors import InputError
from semwire_node.inference.blocks import Block
from semwire_node.inference.manifest import FORMAT_VERSION, Manifest, TrainedNetwork
from semwire_node.inference.placement import Gpu, Placement, SplitBlock, find_gpu, has_cuda_build, place

log = logging.getLogger(__name__)

MANIFEST = "manifest.json"
SHIPPED = Path(__file__).parent.parent / "models"
FLOAT_FORMS = {"float32": "unet_float32", "float16": "unet_float16"}
"""The blocks that hold a U-Net in the precisions that block `unet` is not in."""


class Bundle:
    def __init__(self, path: Path | str, device: str = "cpu", threads: int = 1, gpu: Gpu | None = None) -> None:
        """`path` is a folder or the name of a shipped bundle; `device` is `auto`, `cpu` or `cuda`."""
        path = Path(path)
        if not path.exists() and len(path.parts) == 1 and (SHIPPED / path).is_dir():
            path = SHIPPED / path
        self.path = path
        values = read_manifest(path)
        self.digest = digest_of(values)
        """Of all that decides a map. It is taken from the file, so that new defaults in the code leave it alone."""
        self.manifest = Manifest.parse(values, path / MANIFEST)
        files = {name: self._read(name) for name in self.manifest.blocks}
        network = self.manifest.network
        is_trained = isinstance(network, TrainedNetwork)
        if is_trained and self.manifest.trained.layers and self.manifest.format_version == 1:
            from semwire_node.inference.upgrade import upgraded  # it imports onnx, which takes a while

            changed, files = upgraded(values["network"], files)
            self.manifest = Manifest.parse(values | {"network": changed}, path / MANIFEST)
        self._threads = threads
        self._helpers = ThreadPoolExecutor(threads, "helper")
        # A graph network's calls are small, so its threads share whole calls.
        self._blocks = {
            name: Block(onnx, threads if name == "unet" or not is_trained else 1)
            for name, onnx in files.items()
            if name not in FLOAT_FORMS.values()
        }
        self.placements: dict[str, Placement] = {}
        self.why_no_gpu = "the device is set to cpu" if self._blocks else "it has no network"
        if device != "cpu" and self._blocks:
            self._try_gpu(files, gpu, is_demanded=device == "cuda")

    @property
    def provider(self) -> str:
        """`cuda` if every block has been checked on a GPU, and one or more run there."""
        return "cuda" if any(each.chosen for each in self.placements.values()) else "cpu"

    def __getitem__(self, name: str) -> Block:
        if name not in self._blocks:
            raise InputError("bad_bundle", f"bundle {self.path} has no block {name}; convert it again")
        return self._blocks[name]

    def for_each[T](self, work: Callable[[T], None], pieces: Sequence[T]) -> None:
        """Share pieces of work among the bundle's threads, of which the caller's is one."""
        left = iter(pieces)

        def take_turns() -> None:
            for piece in left:
                work(piece)

        started = [self._helpers.submit(take_turns) for _ in range(1, min(self._threads, len(pieces)))]
        try:
            take_turns()
        finally:
            for each in started:
                if not each.cancel():
                    each.result()

    def _try_gpu(self, files: dict[str, bytes], gpu: Gpu | None, is_demanded: bool) -> None:
        try:
            gpu = gpu or find_gpu()
            self.placements = {name: self._place(name, files, gpu) for name in self._blocks}
        except InputError as error:
            if is_demanded:
                raise InputError("no_cuda", f"CUDA was demanded, but {error.message}") from None
            self.why_no_gpu = error.message
            if gpu or has_cuda_build():
                log.warning("model %s runs on the CPU, for %s", self.manifest.name, error.message)
        for name, placement in self.placements.items():
            if placement.chosen and placement.from_rows:
                split = SplitBlock(self._blocks[name], placement.chosen.block, placement.from_rows)
                self._blocks[name] = cast("Block", split)
            elif placement.chosen:
                self._blocks[name] = placement.chosen.block
                if name == "unet":
                    self.manifest = self.manifest.with_float_unet(placement.chosen.precision)

    def _place(self, name: str, files: dict[str, bytes], gpu: Gpu) -> Placement:
        unet = self.manifest.trained.unet if name == "unet" else None
        if not unet:
            return place(name, self._blocks[name], "float32", {"float32": files[name]}, gpu)
        forms = {form: name if form == unet.precision else other for form, other in FLOAT_FORMS.items()}
        if forms["float32"] not in files:
            raise InputError("no_cuda", f"bundle {self.path} has no float weights for its U-Net; convert it again")
        floats = {form: files[block] for form, block in forms.items() if block in files}
        return place(name, self._blocks[name], unet.precision, floats, gpu, unet.stride_px)

    def _read(self, name: str) -> bytes:
        file = self.path / f"{name}.onnx"
        onnx = file.read_bytes()
        if hashlib.sha256(onnx).hexdigest() != self.manifest.blocks[name]:
            raise InputError("bad_bundle", f"{file} does not match its hash in {MANIFEST}; copy the bundle again")
        return onnx


def digest_of(values: dict[str, Any]) -> str:
    deciding = json.dumps([values.get(key) for key in ("network", "graph", "blocks")], sort_keys=True)
    return hashlib.sha256(deciding.encode()).hexdigest()[:16]


def read_manifest(path: Path) -> dict[str, Any]:
    file = path / MANIFEST
    if not file.is_file():
        shipped = ", ".join(sorted(entry.name for entry in SHIPPED.iterdir()))
        raise InputError(
            "bad_bundle",
            f"{path} is not a bundle: it has no {MANIFEST}; make one with `semwire-export convert`, "
            f"or name a shipped one ({shipped})",
        )
    try:
        values = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError("bad_bundle", f"{file} is not JSON: {error}") from None
    version = values.get("format_version") if isinstance(values, dict) else None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            "bad_bundle", f"{file} has format_version {version} but this semwire reads up to {FORMAT_VERSION}"
        )
    return values
