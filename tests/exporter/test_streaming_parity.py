"""However input arrives, the node's cached layers give what PyG gives on a graph built from scratch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from semwire.maps.mirror import Mirror
from semwire.wire.messages import AddPoints, AddTile, OpenField, StartRun
from semwire_exporter import convert_gat
from semwire_exporter.gat.network import SpectrumEmbedding, gat_layers, joint_features
from semwire_node.assembly import build_engine
from semwire_node.channels import ChannelMap
from semwire_node.graph.joint import GraphSettings
from semwire_node.inference.attention import layers as node_layers
from semwire_node.inference.attention import network
from semwire_node.inference.attention.segmenter import GatSegmenter
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.inputs import FieldInputs
from tests.edge_node.in_memory import follow, live_part
from tests.networks import Motley
from tests.reference import joint_edges
from tests.scenes import random_points, random_shape, random_window

CHANNELS = ("Na", "Mg", "Al", "Si")
ADDRESS = ("client", 0, "run", "field")
VARIANTS = {
    "thesis": (gat_layers, 1, "counts", GraphSettings()),
    "every layer, rgb heights": (Motley, 3, "values", GraphSettings(lift=2.0, k=3, reach_px=9.0)),
}


@pytest.fixture(scope="module", params=VARIANTS)
def model(request, tmp_path_factory):
    make, image_channels, kind, graph = VARIANTS[request.param]
    torch.manual_seed(0)
    embedding = SpectrumEmbedding(len(CHANNELS), 64, None if kind == "counts" else 1.0)
    layers = make(image_channels + 64, 5).eval()
    for parameter in layers.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    out = tmp_path_factory.mktemp("bundle")
    scaling = {"image_offset": [0.5] * image_channels, "image_scale": [3.0] * image_channels}
    convert_gat(
        layers,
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
        expected = layers(nodes, torch.tensor(edges), torch.tensor(lengths)[:, None])[pixels]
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


def streamed_logits(bundle, shape, batches):
    """Of every pixel, after a random field has come with its points in batches of these sizes."""
    rng = np.random.default_rng(0)
    described = bundle.manifest.trained
    inputs = FieldInputs(shape, described.kind, len(CHANNELS))
    segmenter = GatSegmenter(bundle, ChannelMap.identity(len(CHANNELS)), inputs, [])
    inputs.add_tile((0, 0), rng.random((*shape, len(described.image_scale)), np.float32))
    yx, data = rng.integers(0, shape, (sum(batches), 2), np.int32), rng.poisson(20, (sum(batches), 4)).astype(np.uint8)
    for rows in np.split(np.arange(len(yx)), np.cumsum(batches)[:-1]):
        inputs.add_points(yx[rows], data[rows])
        sum(segmenter.update(inputs.take_batch(), False))
    return segmenter.logits(np.arange(shape[0] * shape[1]))


def test_a_cache_that_forgets_changes_nothing_however_long_the_input(model, monkeypatch):
    expected = streamed_logits(model[0], (70, 90), [400])
    for name, value in (("SLICE_OCTETS", 16), ("_PIECE_OCTETS", 8), ("_SLICE_EDGES", 128)):
        monkeypatch.setattr(network, name, value)
    monkeypatch.setattr(node_layers, "_FEWEST_OCTETS", 9 * 16 + 1)
    monkeypatch.setattr(node_layers, "_FIELD_BYTES", 0)
    np.testing.assert_allclose(streamed_logits(model[0], (70, 90), [1, 1, 300] + [7] * 14), expected, atol=2e-5)


def test_threads_change_no_bit(model):
    one, three = (streamed_logits(Bundle(model[0].path, threads=threads), (200, 210), [600, 5]) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


@torch.no_grad()
def test_each_attention_block_pools_what_the_kernel_that_runs_in_its_place_does(model):
    bundle, rng = model[0], np.random.default_rng(0)
    inputs = FieldInputs((9, 11), bundle.manifest.trained.kind, len(CHANNELS))
    segmenter = GatSegmenter(bundle, ChannelMap.identity(len(CHANNELS)), inputs, [])
    inputs.add_tile((0, 0), rng.random((9, 11, model[3]), np.float32))
    inputs.add_points(rng.integers(0, (9, 11), (6, 2), np.int32), rng.poisson(20, (6, 4)).astype(np.uint8))
    sum(segmenter.update(inputs.take_batch(), False))
    running, pixel = segmenter._network, np.array([4 * 11 + 7], np.int32)
    sources, lengths = (column[:, 0] for column in segmenter.graph.pixel_table(pixel))
    places, lengths = network.octets.places_of(running._grid, sources[sources >= 0]), lengths[sources >= 0]
    one_pixel = network.Octets(places[:1] >> 3, (1 << (places[:1] & 7)).astype(np.uint8))
    for index, described in enumerate(bundle.manifest.trained.graph_layers):
        layer, size = running._layers[index], (described.heads, described.channels)
        sum(running._run(index, one_pixel, lambda *_: None))
        nodes = [(layer.pixels, place) if place >= 0 else (layer.points, -1 - place) for place in places]
        rows = np.array([table.rows[node >> 3, node & 7] for table, node in nodes])
        scores = np.array([table.scores[node >> 3, :, node & 7] for table, node in nodes])
        lengths[0] = lengths[1:].mean() if described.loop_length == "mean" else described.loop_length or 0
        edges = np.s_[int(described.loop_length is None) :]
        targets = rows[0, described.values :][: described.values] if described.has_targets else np.zeros(size, "f4")
        expected = bundle[f"layer{index}_attention"](
            rows[edges, : described.values].reshape(-1, *size),
            scores[edges, : described.heads],
            lengths[edges, None],
            targets.reshape(size),
            scores[0, described.heads :],
        )[0]
        tables = layer.cache.slots, layer.pixels, layer.points
        pooled = network.pool_pixels(one_pixel, running._grid, running._joins, *tables, layer.weights)[0]
        np.testing.assert_allclose(pooled[0], expected.ravel(), atol=1e-5)
