"""Opening a bundle: its manifest, checked against its files, and a runtime session for each block."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from semwire.errors import InputError
from semwire_node.inference.manifest import FORMAT_VERSION, Manifest

MANIFEST = "manifest.json"
SHIPPED = Path(__file__).parent.parent / "models"
_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"


def providers(device: str) -> list[str]:
    return [_CUDA, _CPU] if device != "cpu" and _CUDA in ort.get_available_providers() else [_CPU]


class Block:
    """One ONNX file, called with its inputs in order."""

    def __init__(self, onnx: bytes, providers: list[str], threads: int) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Sizes differ on every call, so memory plans would only pile up.
        options.enable_mem_pattern = False
        options.log_severity_level = 3
        self._session = ort.InferenceSession(onnx, options, providers=providers)
        self._session.disable_fallback()
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        self._outputs = [entry.name for entry in self._session.get_outputs()]
        self.input_shapes = [entry.shape for entry in self._session.get_inputs()]
        self.output_shapes = [entry.shape for entry in self._session.get_outputs()]
        self.on_cuda = _CUDA in self._session.get_providers()

    def __call__(self, *inputs: np.ndarray) -> Any:
        return self._session.run(self._outputs, dict(zip(self._inputs, inputs, strict=True)))


class Bundle:
    def __init__(self, path: Path | str, device: str = "auto", threads: int = 1) -> None:
        """`path` is a folder or the name of a shipped bundle; `device` is `auto`, `cpu` or `cuda`."""
        path = Path(path)
        if not path.exists() and len(path.parts) == 1 and (SHIPPED / path).is_dir():
            path = SHIPPED / path
        self.path = path
        values = _read_manifest(path)
        self.manifest = Manifest.parse(values, path / MANIFEST)
        deciding = json.dumps([values.get(key) for key in ("network", "graph", "blocks")], sort_keys=True)
        self.digest = hashlib.sha256(deciding.encode()).hexdigest()[:16]
        """Of all that decides a map. It is taken from the file, so that new defaults in the code leave it alone."""
        self._blocks = {name: Block(self._read(name), providers(device), threads) for name in self.manifest.blocks}
        # The GPU build falls back to the CPU in silence, so the sessions are asked.
        self.provider = "cuda" if self._blocks and all(block.on_cuda for block in self._blocks.values()) else "cpu"
        if device == "cuda" and self._blocks and self.provider != "cuda":
            raise InputError(
                "no_cuda",
                "CUDA was demanded but ONNX Runtime runs on the CPU; install semwire with its [gpu] extra "
                "in place of [cpu] and check the driver, or use --device auto",
            )

    def __getitem__(self, name: str) -> Block:
        if name not in self._blocks:
            raise InputError("bad_bundle", f"bundle {self.path} has no block {name}; convert it again")
        return self._blocks[name]

    def _read(self, name: str) -> bytes:
        file = self.path / f"{name}.onnx"
        onnx = file.read_bytes()
        if hashlib.sha256(onnx).hexdigest() != self.manifest.blocks[name]:
            raise InputError("bad_bundle", f"{file} does not match its hash in {MANIFEST}; copy the bundle again")
        return onnx


def _read_manifest(path: Path) -> dict[str, Any]:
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
    if version != FORMAT_VERSION:
        raise InputError("bad_bundle", f"{file} has format_version {version} but this semwire reads {FORMAT_VERSION}")
    return values
