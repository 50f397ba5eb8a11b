"""The engine beside PyTorch Geometric: the same weights, graph and thread count, in one process."""

import gc
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.nn import GATConv
from torch_geometric.utils import k_hop_subgraph

from semwire.wire.messages import AddPoints, AddTile, EnergyAxis, OpenField, StartRun
from semwire_exporter import convert_gat
from semwire_exporter.gat.network import SpectrumEmbedding, gat_layers, joint_features
from semwire_exporter.sources import MODEL_AXIS
from semwire_node.assembly import build_engine
from semwire_node.channels import match_channels
from semwire_node.graph.joint import GraphSettings
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.simulator import simulate
from semwire_node.warmup import warm_up
from tests.benchmarks.report import timed
from tests.edge_node.in_memory import live_part
from tests.networks import SkipsAndNorms
from tests.reference import joint_edges

ADDRESS = ("bench", 0, "run", "field")
SQUARE = np.ones((768, 768), np.float32)
# Of the thesis model. Layers pool 32, 32 and 26 values over 10 edges, and the first two also into points; an edge takes
# about 25 operations for each of 2 heads; and the projections are 1 × 36, 32 × 36, 32 × 30 and 26 × 13.
FLOP_A_PIXEL = 2 * (90 * 10 + 64) + 32 * 2 * 25 + 2 * (36 + 32 * 36 + 32 * 30 + 26 * 13)


class Exported(NamedTuple):
    bundle: Bundle
    on_two_threads: Bundle
    embedding: torch.nn.Module
    network: torch.nn.Module


@cache
def exported(make):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    embedding, network = SpectrumEmbedding(len(MODEL_AXIS), 64), make(65, 13).eval()
    with tempfile.TemporaryDirectory() as folder:
        convert_gat(network, embedding, folder, channels=MODEL_AXIS, classes=[f"class {i}" for i in range(13)])
        bundles = Bundle(folder), Bundle(folder, threads=2)
    warm_up(bundles[0])
    return Exported(*bundles, embedding, network)


def thesis_model():
    return exported(gat_layers)


class Scene:
    """A simulated field with 1% points, and further points that are yet to be measured."""

    def __init__(self, side, spare=300):
        rng = np.random.default_rng(side)
        self.specimen = simulate(side, (side, side))
        yx = rng.permutation(pattern("random", (side, side), 0.01 + spare / side**2, rng))
        self.yx, self.counts, self.first = yx, self.specimen.measure(yx, rng), len(yx) - spare

    def ours(self, bundle=None):
        engine = build_engine(bundle or thesis_model().bundle)
        engine.apply(StartRun(*ADDRESS[:3], 1.0, self.specimen.channels))
        engine.apply(OpenField(*ADDRESS, self.specimen.shape))
        engine.apply(AddTile(*ADDRESS, (0, 0), self.specimen.image))
        self.add(engine, 0, self.first)
        return engine

    def add(self, engine, start, stop):
        engine.apply(AddPoints(*ADDRESS, self.yx[start:stop], self.counts[start:stop]))
        engine.finish()

    def one_point_ms(self, bundle=None):
        engine = self.ours(bundle)
        times = [timed(self.add, engine, n, n + 1)[0] for n in range(self.first, len(self.yx))]
        return 1000 * np.median(times)

    def whole_field_s(self, bundle=None):
        gc.collect()  # so that it reuses the memory of the field before, as the peer does
        return timed(self.ours, bundle)

    def pyg_graph(self, count):
        edges, lengths = joint_edges(np.ones(self.specimen.shape, bool), self.yx[:count], GraphSettings())
        spectra = match_channels(self.specimen.channels, MODEL_AXIS).apply(self.counts[:count])
        pixels = torch.from_numpy(self.specimen.image.reshape(-1, 1) / np.float32(65535))
        nodes = joint_features(pixels, thesis_model().embedding(torch.from_numpy(spectra)))
        return nodes, torch.from_numpy(edges), torch.from_numpy(lengths).float()

    def agreement(self, engine, pixels, labels):
        height, width = self.specimen.shape
        ours = live_part(engine, "field").map.labels[:height, :width].ravel()
        return np.mean(ours[pixels] == labels.numpy())


def pyg_labels(nodes, edges, lengths):
    return thesis_model().network(nodes, edges, lengths[:, None]).argmax(dim=1)


def k_hop(nodes, edges, lengths):
    """A new point changes nodes up to 3 hops away, and those read 3 hops further."""
    kept, subgraph, _, edge_mask = k_hop_subgraph(len(nodes) - 1, 6, edges, True, len(nodes))
    return kept, (nodes[kept], subgraph, lengths[edge_mask])


def one_point(report, data):
    scene = Scene(500)
    engine, ours, theirs, forward = scene.ours(), [], [], []
    for count in range(scene.first + 25, len(scene.yx) + 1, 25):  # by turns, for a machine's speed wanders
        ours += [timed(scene.add, engine, n, n + 1)[0] for n in range(count - 25, count)]
        nodes, edges, lengths = scene.pyg_graph(count)  # the peer is not charged for updating its graph
        cut_s, (kept, subgraph) = timed(k_hop, nodes, edges, lengths)
        run_s, labels = timed(pyg_labels, *subgraph)
        theirs.append(cut_s + run_s)
        forward.append(run_s)
    ours_ms = 1000 * np.median(ours)
    changed = torch.isin(kept, k_hop_subgraph(len(nodes) - 1, 3, edges)[0]) & (kept < 500 * 500)
    assert scene.agreement(engine, kept[changed], labels[changed]) > 0.999
    for what, times, least in (("PyG on the k-hop subgraph", theirs, 120), ("its forward pass alone", forward, 50)):
        theirs_ms = 1000 * np.median(times)
        detail = f"{ours_ms:.2f} ms against {theirs_ms:.0f} ms"
        report.target(f"one new point, against {what}", theirs_ms / ours_ms, ">=", least, "x", detail)


def field_size(report, data):
    medians = [Scene(side, spare=100).one_point_ms() for side in (256, 2048)]
    detail = f"{medians[1]:.2f} ms against {medians[0]:.2f} ms"
    report.target("one new point, 2048² against 256²", medians[1] / medians[0], "<=", 1.5, "x", detail)


def whole_field(report, data):
    scene, ours, theirs = Scene(500), [], []
    thesis_model()
    for _ in range(5):
        engine = None
        ours_s, engine = scene.whole_field_s()
        theirs_s, labels = timed(lambda: pyg_labels(*scene.pyg_graph(scene.first)))
        ours.append(ours_s)
        theirs.append(theirs_s)
    assert scene.agreement(engine, np.s_[:], labels[: 500 * 500]) > 0.999
    ours_s, theirs_s = np.median(ours), np.median(theirs)
    detail = f"{1000 * ours_s:.0f} ms against {1000 * theirs_s:.0f} ms"
    report.target("a whole field, against SciPy + PyG", theirs_s / ours_s, ">=", 12, "x", detail)
    rate = 2 * len(SQUARE) ** 3 / min(timed(np.dot, SQUARE, SQUARE)[0] for _ in range(10))
    limit_s = FLOP_A_PIXEL * 500**2 / rate
    report.figure("its limit", f"{1000 * limit_s:.0f} ms at {rate / 1e9:.0f} Gflop/s; we reach {limit_s / ours_s:.0%}")


def two_threads(report, data):
    scene, model, gains, peers = Scene(500), thesis_model(), [], []
    with ThreadPoolExecutor(2) as pool:
        for _ in range(7):
            seconds, maps = [], []
            for bundle in (model.bundle, model.on_two_threads):
                engine = None
                took_s, engine = scene.whole_field_s(bundle)
                seconds.append(took_s)
                maps.append(live_part(engine, "field").segmenter.logits(np.arange(0, 500**2, 7)))
            assert np.array_equal(*maps)
            gains.append(seconds[0] / seconds[1])
            one, two = (timed(lambda m=each: list(m(SQUARE.dot, [SQUARE] * 8)))[0] for each in (map, pool.map))
            peers.append(one / two)
    gain, peer = np.median(gains), np.median(peers)
    detail = f"{gain:.2f}x against a matrix product's {peer:.2f}x"
    report.target("a whole field on two threads, of a matrix product's gain", 100 * gain / peer, ">=", 85, "%", detail)


def other_layers(report, data):
    scene, bundles = Scene(500), (thesis_model().bundle, exported(SkipsAndNorms).bundle)
    for what, ms in (
        ("one new point", scene.one_point_ms),
        ("a whole field", lambda bundle: 1000 * scene.whole_field_s(bundle)[0]),
    ):
        plain, other = np.median([[ms(bundle) for bundle in bundles] for _ in range(5)], axis=0)
        detail = f"{other:.2f} ms against {plain:.2f} ms"
        report.target(
            f"GATv2 with skips and norms, {what}, against the plain GAT", other / plain, "<=", 1.5, "x", detail
        )


def thesis_weights(report, data):
    """The thesis author's own trained layers and ONNX embedding."""
    if data is None:
        return report.figure("the thesis's weights", "not checked; give --data")
    saved, layers = np.load(data / "repka_weights" / "gat_state_dict.npz"), []
    for prefix, sizes, concat in (
        ("features.convs.0.", (65, 14), True),
        ("features.convs.1.", (56, 56), False),
        ("classification.convs.0.", (56, 50), False),
    ):
        layers.append(GATConv(*sizes, heads=4, concat=concat, edge_dim=1, fill_value=0))
        layers[-1].load_state_dict(
            {key.removeprefix(prefix): torch.from_numpy(saved[key]) for key in saved if key.startswith(prefix)}
        )
    layers.insert(1, torch.nn.ReLU())
    described = {"channels": EnergyAxis(0.2, 0.01, 1536), "classes": [f"class {i}" for i in range(50)]}
    with tempfile.TemporaryDirectory() as folder:
        difference = convert_gat(layers, data / "repka_weights" / "spectrum_embedding.onnx", folder, **described)
    report.figure("the thesis's weights", f"converted; logits within {difference:.1e} of PyG's in float64")
