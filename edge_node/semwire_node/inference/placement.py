"""Where each block runs. Each is tried on the GPU, compared with the CPU, and placed by what is measured fastest."""

import io
import time
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from semwire.errors import InputError
from semwire_node.inference.blocks import Block, BoundBlock, Device

# TF32 is on by default, and would cost three digits. A search for the best convolution is repeated for every new shape.
CUDA = Device("cuda", "CUDAExecutionProvider", (("use_tf32", "0"), ("cudnn_conv_algo_search", "HEURISTIC")))
# The sizes at which a block is tried: rows, or for a picture its side.
_ROWS = (1, 128, 2048)
_SIDES = (256, 512)
_TIMINGS = 5
# Against the largest output.
_TOLERANCES = {"float32": 1e-4, "float16": 2e-2}
# The GPU must be this many times as fast, so that noise in the timings does not decide.
_LEAST_GAIN = 1.25


class Gpu(NamedTuple):
    """A GPU opens blocks, and has a clock by which they are timed."""

    open: Callable[[bytes], Block]
    clock: Callable[[], float] = time.perf_counter


def has_cuda_build() -> bool:
    return CUDA.provider in ort.get_available_providers()


def find_gpu() -> Gpu:
    """Raises InputError if ONNX Runtime lacks CUDA or its libraries."""
    if not has_cuda_build():
        raise InputError("no_cuda", "this ONNX Runtime has no CUDA; install semwire with [gpu] in place of [cpu]")
    # These are the libraries that [gpu] installed. It only prints what fails.
    with redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls(directory="")
    for line in printed.getvalue().splitlines():
        if line.startswith("Failed"):
            raise InputError("no_cuda", f"a CUDA library is missing; install semwire with [gpu]. {line}")
    return Gpu(lambda onnx: BoundBlock(onnx, CUDA))


@dataclass(frozen=True)
class Trial:
    """This tells how one form of a block did."""

    precision: str
    block: Block
    seconds: tuple[float, ...]
    """At each size."""
    difference: float = 0.0
    """From the CPU's result in float32, against the largest output."""

    @property
    def is_right(self) -> bool:
        return self.difference <= _TOLERANCES[self.precision]


@dataclass(frozen=True)
class Placement:
    sizes: tuple[int, ...]
    on_cpu: Trial
    on_gpu: tuple[Trial, ...]
    chosen: Trial | None
    """The one on the GPU that is used, if any is."""
    from_rows: int
    """Smaller calls stay on the CPU."""

    @property
    def where(self) -> str:
        if not self.chosen:
            return "CPU"
        return f"GPU in {self.chosen.precision}" + (f" from {self.from_rows} rows" if self.from_rows else "")

    def __str__(self) -> str:
        lines = [self.where]
        for device, trial in (("CPU", self.on_cpu), *(("GPU", each) for each in self.on_gpu)):
            times = ", ".join(f"{1000 * s:.3f} ms at {size}" for size, s in zip(self.sizes, trial.seconds, strict=True))
            difference = f"; differs by {trial.difference:.1e}" if device == "GPU" else ""
            lines.append(f"    {device} {trial.precision}: {times}{difference}")
        return "\n".join(lines)


class SplitBlock:
    """This block runs small calls on the CPU and large ones on the GPU."""

    def __init__(self, small: Block, large: Block, from_rows: int) -> None:
        self._small = small
        self._large = large
        self._from_rows = from_rows
        self.input_shapes = small.input_shapes
        self.output_shapes = small.output_shapes
        self.example = small.example
        self._axis = [isinstance(side, int) for side in small.input_shapes[0]].index(False)

    def __call__(self, *inputs: np.ndarray) -> Any:
        return (self._large if inputs[0].shape[self._axis] >= self._from_rows else self._small)(*inputs)


def place(name: str, own: Block, precision: str, floats: Mapping[str, bytes], gpu: Gpu, stride: int = 0) -> Placement:
    """`own` is the block as it runs on the CPU, and `floats` its forms by precision. A U-Net gives its `stride`.

    Raises InputError if it cannot run on the GPU in float32, or is wrong there.
    """
    sizes = tuple(-(-side // stride) * stride for side in _SIDES) if stride else _ROWS
    reference = own if precision == "float32" else Block(floats["float32"])
    if not stride and sum(not isinstance(side, int) for side in reference.input_shapes[0]) > 1:
        sizes = (16, 64, 256)
    examples = [reference.example(size) for size in sizes]
    expected = reference(*examples[-1])
    on_cpu = Trial(precision, own, _seconds(own, [_like(own, each) for each in examples], gpu.clock))
    on_gpu = []
    for form, onnx in floats.items():
        try:
            block = gpu.open(onnx)
            difference = _difference(block(*examples[-1]), expected)  # cuDNN is loaded only now
            on_gpu.append(Trial(form, block, _seconds(block, examples, gpu.clock), difference))
        except Exception as error:  # ONNX Runtime's own errors share no base
            if form == "float32":
                raise InputError("no_cuda", f"block {name} failed on the GPU: {str(error).strip()}") from None
    if not on_gpu[0].is_right:
        raise InputError("no_cuda", f"block {name} differs on the GPU by {on_gpu[0].difference:.1e} of its outputs")
    chosen, from_rows = _choose(sizes, on_cpu, [trial for trial in on_gpu if trial.is_right], is_whole=bool(stride))
    return Placement(sizes, on_cpu, tuple(on_gpu), chosen, from_rows)


def _choose(sizes: tuple[int, ...], on_cpu: Trial, on_gpu: list[Trial], is_whole: bool) -> tuple[Trial | None, int]:
    """A U-Net moves whole, for tiles in two precisions would show their seams."""
    best = on_gpu[0]
    for trial in on_gpu[1:]:
        if sum(trial.seconds) * _LEAST_GAIN < sum(best.seconds):
            best = trial
    if is_whole:
        return (best if sum(best.seconds) * _LEAST_GAIN < sum(on_cpu.seconds) else None), 0
    loses = np.multiply(best.seconds, _LEAST_GAIN) >= on_cpu.seconds
    if loses[-1]:
        return None, 0
    return best, sizes[np.flatnonzero(loses)[-1] + 1] if loses.any() else 0


def _like(block: Block, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """The same amount of input, for an 8-bit U-Net that takes several pixels side by side."""
    own = block.example(1)[0]
    if own.dtype == inputs[0].dtype:
        return inputs
    _, channels, height, width = inputs[0].shape
    return [np.resize(own, (1, height, width * channels // own.shape[3] + 1, own.shape[3]))]


def _difference(outputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Outputs of whole numbers are choices, which a tie may turn, so they are left out."""
    pairs = [(one, other) for one, other in zip(outputs, expected, strict=True) if other.dtype.kind == "f"]
    return float(np.max([np.abs(one - other).max() / max(np.abs(other).max(), 1) for one, other in pairs]))


def _seconds(block: Block, examples: list[list[np.ndarray]], clock: Callable[[], float]) -> tuple[float, ...]:
    fastest = []
    for inputs in examples:
        timings = []
        for _ in range(_TIMINGS):
            start = clock()
            block(*inputs)
            timings.append(clock() - start)
        fastest.append(min(timings))
    return tuple(fastest)
