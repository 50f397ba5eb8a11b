"""However input arrives, the node's cached layers give what PyG gives on a graph built from scratch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from semwire.maps.mirror import Mirror
from semwire.wire.messages import AddPoints, AddTile, OpenField, StartRun
from semwire_exporter import convert_gat
from semwire_exporter.gat.network import SpectrumEmbedding, gat_layers, joint_features, run_layers
from semwire_node.assembly import build_engine
from semwire_node.graph.joint import GraphSettings
from semwire_node.inference.bundle import Bundle
from tests.edge_node.in_memory import follow, live_part
from tests.reference import joint_edges
from tests.scenes import random_points, random_shape, random_window

CHANNELS = ("Na", "Mg", "Al", "Si")
ADDRESS = ("client", 0, "run", "field")
VARIANTS = {
    "thesis": (3, 1, "counts", GraphSettings()),
    "rgb heights": (2, 3, "values", GraphSettings(lift=2.0, k=3, reach_px=9.0)),
}


@pytest.fixture(scope="module", params=VARIANTS)
def model(request, tmp_path_factory):
    depth, image_channels, kind, graph = VARIANTS[request.param]
    torch.manual_seed(0)
    embedding = SpectrumEmbedding(len(CHANNELS), 64, None if kind == "counts" else 1.0)
    layers = torch.nn.ModuleList(gat_layers(image_channels + 64, 5, depth))
    for parameter in layers.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    out = tmp_path_factory.mktemp("bundle")
    scaling = {"image_offset": [0.5] * image_channels, "image_scale": [3.0] * image_channels}
    convert_gat(
        list(layers),
        embedding,
        out,
        channels=CHANNELS,
        classes=list("abcde"),
        kind=kind,
        graph=graph,
        **scaling,
    )
    return Bundle(out), embedding.double(), layers.double(), image_channels, kind


@settings(max_examples=60)
@given(st.integers(0, 2**32))
@torch.no_grad()
def test_logits_labels_and_confidence_equal_pyg(model, seed):
    bundle, embedding, layers, image_channels, kind = model
    rng = np.random.default_rng(seed)
    shape, engine, mirror = random_shape(rng), build_engine(bundle), Mirror()
    engine.apply(StartRun(*ADDRESS[:3], 1.0, CHANNELS, kind))
    engine.apply(OpenField(*ADDRESS, shape))
    live = live_part(engine, "field")
    image, scanned, measured = np.zeros((*shape, image_channels)), np.zeros(shape, bool), {}
    for step in range(12):
        if step == 2 or rng.random() < 0.25:
            window = random_window(shape, rng)
            tile = rng.integers(0, 256, image[window].shape, np.uint8)
            image[window], scanned[window] = tile / 255, True
            engine.apply(AddTile(*ADDRESS, (window[0].start, window[1].start), tile))
        else:
            yx = random_points(shape, rng)
            if measured and rng.random() < 0.2:
                yx = np.array([list(measured)[rng.integers(len(measured))]])
            data = rng.poisson(20, (len(yx), 4)) if kind == "counts" else rng.standard_normal((len(yx), 4))
            for position, row in zip(map(tuple, yx), data, strict=True):
                measured.setdefault(position, []).append(row)
            engine.apply(AddPoints(*ADDRESS, yx, data))
        if step < 11 and rng.random() < 0.4:
            engine.roster.advance(int(rng.integers(1, 3000)))  # more input lands in the middle of a pass
            continue
        engine.finish()
        if not scanned.any():
            continue
        pooled = [(np.sum if kind == "counts" else np.mean)(rows, axis=0) for rows in measured.values()]
        points = embedding(torch.tensor(np.reshape(pooled, (-1, 4)), dtype=torch.float64))
        edges, lengths = joint_edges(scanned, np.reshape(list(measured), (-1, 2)), bundle.manifest.graph)
        nodes = joint_features(torch.tensor(3 * (image.reshape(-1, image_channels) - 0.5)), points)
        pixels = np.flatnonzero(scanned)
        expected = run_layers(layers, nodes, torch.tensor(edges), torch.tensor(lengths))[pixels]
        np.testing.assert_allclose(live.segmenter.logits(pixels), expected, atol=1e-4, rtol=0)

        result = follow(mirror, engine.run("run").member("field"))
        linked = np.isin(pixels, edges[1, edges[0] >= scanned.size])
        if live.inputs.screening:  # pixels far from any spectrum are not shown
            linked &= live.map.painted.labels[np.divmod(pixels, scanned.shape[1])] == result.labels.ravel()[pixels]
            assert all(result.labels[position] >= 0 for position in measured if scanned[position])
        np.testing.assert_array_equal(np.flatnonzero(result.labels >= 0), pixels[linked])
        chances = expected.softmax(dim=1).numpy()[linked]
        chosen = chances[np.arange(len(chances)), result.labels.ravel()[pixels[linked]]]
        np.testing.assert_allclose(chosen, chances.max(axis=1), atol=1e-4)
        np.testing.assert_allclose(result.confidence.ravel()[pixels[linked]], chosen, atol=0.0021)
        assert set(map(tuple, np.argwhere(result.measured))) == set(measured)
