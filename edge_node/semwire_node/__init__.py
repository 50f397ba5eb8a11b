"""The edge node: the worker, its engine, and the instruments and reports around them."""

import os
from importlib.metadata import version

# ONNX Runtime sends telemetry unless this is set before its import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

VERSION = version("semwire")
