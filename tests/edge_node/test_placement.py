"""Choosing between CPU and GPU. The GPU is a stand-in: the CPU's own runtime, under a clock that the test sets."""

import numpy as np
import onnxruntime as ort
import pytest

from semwire import InputError
from semwire_node.cli.device_report import device_report
from semwire_node.inference.blocks import CPU, BoundBlock
from semwire_node.inference.bundle import SHIPPED, Bundle
from semwire_node.inference.placement import Gpu
from semwire_node.inference.windowed import WindowedNetwork
from semwire_node.instruments.timber import simulate_timber

HALVES = (SHIPPED / "timber" / "unet_float16.onnx").read_bytes()


class StandIn:
    """On the CPU every call seems to take a second. `seconds` says how long one takes here, from its first input."""

    def __init__(self, seconds, spoil=lambda onnx, outputs: outputs):
        self.now_s, self.calls = 0.0, []
        stand_in = self

        class Timed(BoundBlock):
            def __init__(self, onnx):
                super().__init__(onnx, CPU)
                self.onnx = onnx

            def __call__(self, *inputs):
                stand_in.now_s += seconds(self.onnx, inputs[0]) - 1
                stand_in.calls.append(inputs[0].shape)
                return spoil(self.onnx, super().__call__(*inputs))

        self.gpu = Gpu(Timed, self.clock)

    def clock(self):
        self.now_s += 1
        return self.now_s


def test_small_calls_stay_on_the_cpu_and_large_ones_move():
    stand_in = StandIn(lambda _, rows: 0.1 if len(rows) >= 128 else 3)
    bundle, plain = Bundle("demo", "cuda", gpu=stand_in.gpu), Bundle("demo")
    assert bundle.provider == "cuda" and bundle.placements.keys() == bundle.manifest.blocks.keys()
    stand_in.calls.clear()
    for rows in (127, 128, 300, 128):
        spectra = np.random.default_rng(rows).random((rows, 245), np.float32)
        np.testing.assert_allclose(bundle["embedding"](spectra)[0], plain["embedding"](spectra)[0], atol=1e-5)
    assert stand_in.calls == [(128, 245), (300, 245), (128, 245)]
    assert "embedding: GPU in float32 from 128 rows" in device_report(bundle)


@pytest.mark.parametrize("name", ["class-free", "timber", "gain"])
def test_a_gpu_that_is_no_faster_is_checked_but_not_used(name):
    bundle = Bundle(name, "cuda", gpu=StandIn(lambda *_: 0.9).gpu)
    assert bundle.provider == "cpu" and all(each.on_gpu[0].is_right for each in bundle.placements.values())


@pytest.mark.parametrize(
    ("halves_s", "halves_error", "precision"), [(0.1, 0, "float16"), (0.45, 0, "float32"), (0.1, 5, "float32")]
)
def test_an_integer_unet_moves_in_the_fastest_float_form_that_is_right(halves_s, halves_error, precision):
    stand_in = StandIn(
        lambda onnx, _: halves_s if onnx == HALVES else 0.5,
        lambda onnx, outputs: [each + halves_error * (onnx == HALVES) for each in outputs],
    )
    moved, board = Bundle("timber", "auto", gpu=stand_in.gpu), simulate_timber(1, (256, 384), log=False)
    assert moved.manifest.trained.unet.precision == precision and moved.digest == Bundle("timber").digest
    labels = [WindowedNetwork.of(each, board.image).logits().argmax(axis=0) for each in (moved, Bundle("timber"))]
    assert labels[1].any() and np.mean(labels[0] == labels[1]) > 0.995


def fail(onnx, outputs):
    raise RuntimeError("libcudnn.so.9: cannot open shared object file")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (fail, "block embedding failed on the GPU: libcudnn"),
        (lambda _, outputs: [1.001 * each for each in outputs], "block embedding differs on the GPU"),
        (lambda _, outputs: [np.nan * each for each in outputs], "block embedding differs on the GPU"),
    ],
)
def test_a_gpu_that_fails_or_is_wrong_is_never_used_and_the_cause_is_named(spoil, cause, caplog):
    gpu = StandIn(lambda *_: 0.1, spoil).gpu
    with pytest.raises(InputError, match=f"CUDA was demanded, but {cause}"):
        Bundle("demo", "cuda", gpu=gpu)
    bundle = Bundle("demo", "auto", gpu=gpu)
    assert bundle.provider == "cpu" and cause in caplog.text and cause in device_report(bundle)


def test_demanding_cuda_of_a_build_without_it_names_the_extra(monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CPU.provider])
    with pytest.raises(InputError, match=r"install semwire with \[gpu\]"):
        Bundle("demo", "cuda")
    assert Bundle("demo", "auto").provider == "cpu"


def test_a_library_that_does_not_load_is_named(monkeypatch, capsys):
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider", CPU.provider])
    monkeypatch.setattr(ort, "preload_dlls", lambda directory: print("Failed to load libcublas.so.13: no such file"))
    with pytest.raises(InputError, match="libcublas"):
        Bundle("demo", "cuda")
    assert not capsys.readouterr().out
