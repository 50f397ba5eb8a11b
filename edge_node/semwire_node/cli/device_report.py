"""What this machine is and where a model's blocks would run on it, in words that a user can send on."""

import os
import platform
import shutil
import subprocess
from importlib import metadata

import llvmlite.binding
import onnxruntime as ort

from semwire_node import VERSION
from semwire_node.inference.bundle import Bundle

_FEATURES = ("avx2", "fma", "avx512f", "avx512vnni", "avxvnni", "neon", "dotprod")


def device_report(bundle: Bundle) -> str:
    features = llvmlite.binding.get_host_cpu_features()
    packages = sorted(
        f"{each.name} {each.version}"
        for each in metadata.distributions()
        if each.name.startswith(("onnxruntime", "nvidia"))
    )
    lines = [
        f"semwire  {VERSION} on Python {platform.python_version()}, {platform.system()} {platform.machine()}",
        f"cpu      {llvmlite.binding.get_host_cpu_name()}, {os.process_cpu_count()} cores, with "
        f"{', '.join(name for name in _FEATURES if features.get(name)) or 'no vector units that semwire knows'}",
        f"gpu      {_gpus()}",
        f"runtime  {', '.join(packages)}; providers {', '.join(ort.get_available_providers())}",
    ]
    if not bundle.placements:
        lines.append(f"blocks   all of model {bundle.manifest.name} on the CPU, for {bundle.why_no_gpu}")
    lines += [f"block    {name}: {placement}" for name, placement in bundle.placements.items()]
    return "\n".join(lines)


def _gpus() -> str:
    if not (program := shutil.which("nvidia-smi")):
        return "no NVIDIA driver"
    asked = [program, "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    answer = subprocess.run(asked, capture_output=True, text=True, check=False)
    return "; ".join((answer.stdout + answer.stderr).strip().splitlines())
