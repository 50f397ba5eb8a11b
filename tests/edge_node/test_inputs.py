import shutil

import numpy as np
import pytest

from semwire import EnergyAxis, InputError
from semwire_node.channels import ChannelMap, match_channels
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.inputs import FieldInputs


def test_channels_are_picked_by_name_in_any_case_and_order():
    picked = match_channels(("fe", "P", " SI"), ("Si", "Fe"))
    assert picked.apply(np.array([[1, 2, 3]])).tolist() == [[3, 1]]


def test_rebinning_keeps_counts_and_peak_positions():
    run, model = EnergyAxis(-0.473, 0.004981, 4096), EnergyAxis(0.22, 0.04, 245)
    peak = 1000 * np.exp(-(((run.centres_kev - 6.4) / 0.06) ** 2) / 2)
    (rebinned,) = match_channels(run, model).apply(peak[None])
    assert rebinned.sum() == pytest.approx(peak.sum(), rel=1e-5)
    assert np.average(model.centres_kev, weights=rebinned) == pytest.approx(6.4, abs=1e-3)


def test_sparse_storage_keeps_any_count_and_adds_repeats():
    counts = np.zeros((3, 5000), np.uint32)
    counts[0, [0, 127, 4999]], counts[2, [127, 128]] = (128, 1, 2**32 - 256), (16384, 5)
    inputs = FieldInputs((4, 4), "counts", 5000)
    inputs.add_points(np.array([[1, 1], [2, 2], [1, 1]], np.int32), counts)
    stored = inputs.data.read(np.arange(2, dtype=np.int32), ChannelMap.identity(5000))
    np.testing.assert_array_equal(stored, [counts[0] + counts[2], counts[1]])


def test_a_changed_or_newer_bundle_is_refused(demo_bundle, tmp_path):
    folder = shutil.copytree(demo_bundle.path, tmp_path / "copy")
    (folder / "embedding.onnx").write_bytes(b"other")
    with pytest.raises(InputError, match=r"embedding\.onnx does not match"):
        Bundle(folder)
    (folder / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="format_version 99"):
        Bundle(folder)
