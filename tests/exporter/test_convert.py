import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch_geometric.nn import GATConv, GCNConv, GraphNorm, LayerNorm, SAGEConv
from torch_geometric.nn import Sequential as GraphSequential
from torch_geometric.nn.models import GAT
from torch_geometric.utils import add_self_loops, degree

import semwire_exporter.gat.convert
from semwire import InputError, SemwireError
from semwire_exporter import convert_gat
from semwire_exporter.cli import main
from semwire_exporter.gat.following import Network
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
    assert not (tmp_path / "own" / "layer1_nodes.onnx").exists()


class Around(nn.Module):
    """One convolution, in a `forward` that is given."""

    def __init__(self, forward, **options):
        super().__init__()
        self.conv = conv(**options)
        self.run = forward

    def forward(self, x, edge_index, edge_attr):
        return self.run(self.conv, x, edge_index, edge_attr)


@pytest.mark.parametrize(
    "make",
    [
        lambda: GAT(4, 6, 2, 3, v2=True, heads=2, edge_dim=1, jk="cat", norm="batch_norm", act="gelu"),
        lambda: GraphSequential("x, edge_index", [(SAGEConv(4, 3), "x, edge_index -> x"), nn.Tanh()]),
    ],
)
def test_the_models_that_come_with_pyg_convert(embedding, tmp_path, make):
    assert convert_gat(make(), embedding, tmp_path / "own", **NAMES) < 1e-4


def test_a_network_that_ends_in_a_softmax_keeps_its_probabilities(embedding, tmp_path):
    module = Around(lambda conv, x, *graph: (30 * conv(x, *graph)).softmax(dim=1))
    convert_gat(module, embedding, tmp_path / "own", **NAMES)
    logits = Bundle(tmp_path / "own")["layer0_nodes"](np.float32([[0.2, 0, 0.1]]))[0]
    np.testing.assert_allclose(np.exp(logits[:, 0]), torch.tensor([6.0, 0, 3]).softmax(dim=0), rtol=1e-4)


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([GCNConv(4, 3)], "layer 0, GCNConv"),
        ([conv(), GraphNorm(3)], "layer 1, GraphNorm"),
        ([conv(), LayerNorm(3)], "layer 1, LayerNorm"),
        ([conv(), nn.BatchNorm1d(3, track_running_stats=False)], "layer 1, BatchNorm1d"),
        ([SAGEConv(4, 3, aggr="max")], "aggr='max'"),
        ([conv(fill_value="max")], "fill_value='max'"),
        ([conv(edge_dim=2)], "edge_dim=2"),
        ([conv(7)], "fails on 4 values a node"),
        ([conv(4, 9)], "gives 9 values but classes lists 3"),
        ([nn.Linear(4, 3)], "calls no GATConv"),
        (nn.Linear(4, 3), r"must take \(x, edge_index\)"),
        (Around(lambda conv, x, *graph: conv(x - x.mean(dim=0), *graph)), "Around.forward .* before conv"),
        (Around(lambda conv, x, *graph: nn.functional.dropout(conv(x, *graph))), "Around.forward .* random"),
        (Around(lambda conv, x, edges, _: conv(x, edges) / (1 + degree(edges[1], len(x))[:, None])), "on the edges"),
        (Around(lambda conv, x, edges, _: conv(x, add_self_loops(edges)[0])), "layer conv, .* other edges"),
        (Around(lambda conv, x, edges, lengths: conv(x, edges, lengths.log())), "not a linear function"),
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
    blocks = semwire_exporter.gat.convert.graph_blocks
    monkeypatch.setattr(semwire_exporter.gat.convert, "graph_blocks", lambda _, *sizes: blocks(Network(conv()), *sizes))
    with pytest.raises(SemwireError, match="differ from torch"):
        convert_gat([conv()], embedding, tmp_path / "out", **NAMES)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(embedding, tmp_path):
    with pytest.raises(InputError, match="not a bundle's"):
        convert_gat([conv()], embedding, tmp_path, **NAMES)
    assert embedding.exists()


OWN_CODE = """
from torch import nn
from torch_geometric.nn import SAGEConv

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = SAGEConv(4, 2)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)

def unet():
    return nn.Conv2d(1, 2, 3, padding=1)
"""


def test_the_command_line_takes_code_and_weights(embedding, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN_CODE)
    weights = {f"conv.{name}": value for name, value in SAGEConv(4, 2).state_dict().items()}
    torch.save(weights, "net.pt")
    torch.save(nn.Conv2d(1, 2, 3).state_dict(), "unet.pt")
    graph = ["--embedding", str(embedding), "--channels", "a", "b", "c", "--classes", "x", "y", "--out", "gat"]
    assert main(["gat", "mine.py:Net", "--weights", "net.pt", "--k", "2", *graph]) == 0
    bundle = Bundle("gat")
    bias = bundle["layer0_attention"](*bundle["layer0_attention"].example(1))[2]
    assert bundle.manifest.graph.k == 2 and np.array_equal(bias[0], weights["conv.lin_l.bias"])
    assert main(["unet", "mine.py:unet", "--weights", "unet.pt", "--classes", "x", "y", "--out", "unet"]) == 0
    for given, cause in (
        (["mine.py:Net"], "random weights"),
        (["mine.py:Net", "--weights", "unet.pt"], "Missing key"),
        (["mine.py:Other"], "called Other"),
        (["mine.py"], "mine.py:Net"),
        ([str(embedding)], "cannot be told from its ONNX file"),
    ):
        assert main(["gat", *given, *graph]) == 1
        assert cause in capsys.readouterr().err
