"""ONNX models in and bundles out."""

import hashlib
import logging
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError

from semwire.errors import InputError, SemwireError
from semwire_node.chemistry.colors import BACKGROUND, class_color
from semwire_node.chemistry.minerals import RESIN
from semwire_node.inference.blocks import Block
from semwire_node.inference.bundle import MANIFEST, Bundle
from semwire_node.inference.manifest import Manifest
from semwire_node.inference.written_blocks import OPSET


def export_module(
    module: torch.nn.Module, *examples: torch.Tensor, dynamic: Iterable[int | tuple[int, ...]] = (0,)
) -> onnx.ModelProto:
    """The module as ONNX, with the `dynamic` axis or axes of each input free."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    free = torch.export.ShapesCollection()
    for example, axes in zip(examples, dynamic, strict=True):
        free[example] = dict.fromkeys(np.atleast_1d(axes).tolist(), torch.export.Dim.DYNAMIC)
    with warnings.catch_warnings(action="ignore"):
        shapes = free.dynamic_shapes(module, examples)
        program = torch.onnx.export(module.eval(), examples, dynamic_shapes=shapes, opset_version=OPSET, verbose=False)
    assert program is not None
    model = program.model_proto
    # The exporter records stack traces, and with them the paths of the machine it ran on.
    for part in (
        model.graph,
        *model.graph.node,
        *model.graph.input,
        *model.graph.output,
        *model.graph.value_info,
    ):
        del part.metadata_props[:]
    return model


@contextmanager
def refusing_by_cause(what: str) -> Iterator[None]:
    """torch's own account of a failed export runs to pages."""
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError("unsupported_layer", f"{what}: {cause}") from None


def read_onnx(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path)
    except DecodeError:
        raise InputError("bad_file", f"{path} is not an ONNX file") from None


def open_block(model: onnx.ModelProto) -> Block:
    return Block(model.SerializeToString())


def class_entries(names: Sequence[str]) -> list[dict[str, str]]:
    """The second class, often the only defect, is blue, which stands out on wood and on grey."""
    colors = [class_color(1), class_color(0), *map(class_color, range(2, len(names)))]
    return [
        {"name": name, "color": BACKGROUND if name == RESIN else color}
        for name, color in zip(names, colors, strict=False)
    ]


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _all_nodes(graph.node)


def check_block(name: str, model: onnx.ModelProto) -> None:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in _all_nodes(nodes):
        if node.op_type == "ScatterND" and any(a.name == "reduction" and a.s != b"none" for a in node.attribute):
            raise InputError(
                "unsupported_layer",
                f"block {name} has a ScatterND with a reduction, which ONNX Runtime sums wrongly on several "
                "threads; rewrite index_add as a gather",
            )


def check_difference(exported: np.ndarray, expected: np.ndarray, rounding: float = 0.0) -> float:
    """`rounding` is how far torch's own float32 result lies from the `expected` float64 one."""
    difference = float(np.abs(exported - expected).max())
    if not difference <= 1e-4 * max(1.0, np.abs(expected).max() / 10) + 4 * rounding:
        raise SemwireError("export_mismatch", f"the bundle's outputs differ from torch's by {difference:.2g}")
    return difference


def write_bundle(
    out: Path,
    manifest: Manifest,
    blocks: dict[str, onnx.ModelProto],
    verify: Callable[[Bundle], float],
    narrowed: tuple[Manifest, dict[str, onnx.ModelProto]] | None = None,
) -> float:
    """Write a bundle, but only put it at `out` once `verify` has passed it. Returns what that measured.

    A `narrowed` bundle, of a lower precision, then takes the place of the one that was verified.
    """
    replaced = list(out.iterdir()) if out.exists() else []
    if replaced and not (
        out / MANIFEST in replaced and all(f.name == MANIFEST or f.suffix == ".onnx" for f in replaced)
    ):
        raise InputError("bad_value", f"{out} holds files that are not a bundle's; choose another folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        draft = Path(scratch, "bundle")
        draft.mkdir()
        _write_files(draft, manifest, blocks)
        measured = verify(Bundle(draft))
        if narrowed:
            _write_files(draft, *narrowed)
        shutil.copytree(draft, out, dirs_exist_ok=True)
    for file in replaced:
        if file.suffix == ".onnx" and file.stem not in (narrowed[1] if narrowed else blocks):
            file.unlink()
    return measured


def _write_files(folder: Path, manifest: Manifest, blocks: dict[str, onnx.ModelProto]) -> None:
    hashes = {}
    for name, model in blocks.items():
        check_block(name, model)
        content = model.SerializeToString()
        (folder / f"{name}.onnx").write_bytes(content)
        hashes[name] = hashlib.sha256(content).hexdigest()
    text = manifest.model_copy(update={"blocks": hashes}).model_dump_json(indent=1)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")
