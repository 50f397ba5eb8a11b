"""Models, training and ONNX export: the only part of semwire that uses torch."""

import semwire_node  # noqa: F401  (turns ONNX Runtime's telemetry off before anything imports it)
from semwire_exporter.convert import convert_checkpoint
from semwire_exporter.gat.convert import convert_gat
from semwire_exporter.unet.convert import convert_unet

__all__ = ["convert_checkpoint", "convert_gat", "convert_unet"]
