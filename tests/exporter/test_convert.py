import onnx
import pytest
import torch
from torch import nn
from torch_geometric.nn import GATConv, GATv2Conv

import semwire_exporter.gat.convert
from semwire import InputError, SemwireError
from semwire_exporter import convert_gat
from semwire_node.inference.bundle import Bundle

NAMES = {"channels": ["a", "b", "c"], "classes": ["x", "y", "z"]}


def conv(inputs=4, outputs=3, **options):
    return GATConv(inputs, outputs, **{"edge_dim": 1, "fill_value": 0} | options)


def save_embedding(path, body="out = Sqrt(counts)"):
    text = f'<ir_version: 9, opset_import: ["": 18]> g (float[n, 3] counts) => (float[n, 3] out) {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.fixture
def embedding(tmp_path):
    torch.manual_seed(0)
    return save_embedding(tmp_path / "own.onnx")


def test_a_users_own_stack_converts(embedding, tmp_path):
    layers = [
        conv(4, 5, heads=4, negative_slope=0.0), nn.ELU(0.5), nn.Dropout(),
        conv(20, 6, heads=3, concat=False, bias=False),
        GATConv(6, 2, heads=2), nn.LeakyReLU(0.1), nn.Tanh(),
        conv(4, 1, heads=3), nn.Sigmoid(),
    ]  # fmt: skip
    assert convert_gat(layers, embedding, tmp_path / "own", **NAMES) < 1e-4
    assert Bundle(tmp_path / "own").manifest.network.layers == 4
    convert_gat([conv()], embedding, tmp_path / "own", **NAMES)
    assert not (tmp_path / "own" / "layer1_pixels.onnx").exists()


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([GATv2Conv(4, 3)], "layer 0, GATv2Conv"),
        ([conv(), nn.BatchNorm1d(3)], "layer 1, BatchNorm1d"),
        ([conv(residual=True)], "residual"),
        ([conv(fill_value="mean")], "fill_value='mean'"),
        ([conv(edge_dim=2)], "edge_dim=2"),
        ([conv(7)], "first layer takes 7"),
        ([conv(4, 9)], "gives 9 values but classes lists 3"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(embedding, tmp_path, layers, cause):
    with pytest.raises(InputError, match=cause):
        convert_gat(layers, embedding, tmp_path / "out", **NAMES)


def test_a_summing_scatter_is_refused(tmp_path):
    body = 'at = Constant <value = int64[1, 1] {0}> () out = ScatterND <reduction = "add"> (counts, at, counts)'
    with pytest.raises(InputError, match="ScatterND"):
        convert_gat([conv()], save_embedding(tmp_path / "bad.onnx", body), tmp_path / "out", **NAMES)


def test_a_bundle_that_differs_from_pyg_is_not_written(embedding, tmp_path, monkeypatch):
    wrong = semwire_exporter.gat.convert.read_layers([conv()])
    monkeypatch.setattr(semwire_exporter.gat.convert, "read_layers", lambda _: wrong)
    with pytest.raises(SemwireError, match="differ from torch"):
        convert_gat([conv()], embedding, tmp_path / "out", **NAMES)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(embedding, tmp_path):
    with pytest.raises(InputError, match="not a bundle's"):
        convert_gat([conv()], embedding, tmp_path, **NAMES)
    assert embedding.exists()
