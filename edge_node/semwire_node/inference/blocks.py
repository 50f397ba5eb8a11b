"""One ONNX file in a runtime session."""

import threading
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(uint8)": np.uint8,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
    "tensor(bool)": np.bool_,
}


class Device(NamedTuple):
    name: str
    """As ONNX Runtime calls the memory that tensors are in."""
    provider: str
    options: tuple[tuple[str, str], ...] = ()


CPU = Device("cpu", "CPUExecutionProvider")


class Block:
    """A block is called with its inputs in order, on any thread."""

    def __init__(self, onnx: bytes, threads: int = 1, device: Device = CPU) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Sizes differ on every call, so memory plans would only pile up.
        options.enable_mem_pattern = False
        options.log_severity_level = 3
        providers = [(device.provider, dict(device.options))]
        self._session = ort.InferenceSession(onnx, options, providers=providers, enable_fallback=False)
        # The GPU build falls back to the CPU in silence.
        if device.provider not in self._session.get_providers():
            raise RuntimeError(f"ONNX Runtime could not start its {device.provider}")
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        self._outputs = [entry.name for entry in self._session.get_outputs()]
        self.input_shapes = [entry.shape for entry in self._session.get_inputs()]
        self.output_shapes = [entry.shape for entry in self._session.get_outputs()]

    def __call__(self, *inputs: np.ndarray) -> Any:
        return self._session.run(self._outputs, dict(zip(self._inputs, inputs, strict=True)))

    def example(self, size: int) -> list[np.ndarray]:
        """Seeded inputs in which every free axis has this size."""
        rng = np.random.default_rng(0)
        inputs: list[np.ndarray] = []
        for entry in self._session.get_inputs():
            shape = [side if isinstance(side, int) else size for side in entry.shape]
            # Other whole numbers than bytes are indices, and become 0.
            scale = 255 if _TYPES[entry.type] is np.uint8 else 1
            inputs.append((scale * rng.random(shape)).astype(_TYPES[entry.type]))
        return inputs


class BoundBlock(Block):
    """This block keeps its inputs' buffers on its device, for as long as their shapes stay the same."""

    def __init__(self, onnx: bytes, device: Device) -> None:
        super().__init__(onnx, 1, device)
        self._device = device
        self._binding = self._session.io_binding()
        self._buffers: dict[str, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, *inputs: np.ndarray) -> Any:
        with self._lock:
            for name, values in zip(self._inputs, inputs, strict=True):
                if name not in self._buffers or self._buffers[name].shape() != list(values.shape):
                    kind = values.dtype.type
                    self._buffers[name] = ort.OrtValue.ortvalue_from_shape_and_type(
                        values.shape, kind, self._device.name
                    )
                self._buffers[name].update_inplace(np.ascontiguousarray(values))
                self._binding.bind_ortvalue_input(name, self._buffers[name])
            for name in self._outputs:
                self._binding.bind_output(name, self._device.name)
            self._session.run_with_iobinding(self._binding)
            return self._binding.copy_outputs_to_cpu()
