"""Models, training and ONNX export: the only part of semwire that uses torch."""

import warnings

import semwire_node  # noqa: F401  (turns ONNX Runtime's telemetry off before anything imports it)

# torch-geometric scripts a class of its own as it is imported, which torch warns of. Nothing here uses that class.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    import torch_geometric.nn  # noqa: F401

from semwire_exporter.convert import convert_checkpoint
from semwire_exporter.gat.convert import convert_gat
from semwire_exporter.unet.convert import convert_unet

__all__ = ["convert_checkpoint", "convert_gat", "convert_unet"]
