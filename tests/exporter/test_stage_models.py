import numpy as np
import pytest
import torch
from PIL import Image

from semwire import InputError, Phase
from semwire_exporter import convert_checkpoint
from semwire_exporter.config import Config
from semwire_exporter.regions.network import MultiView, _rv_weights
from semwire_exporter.training import train
from semwire_exporter.unet.edges import EdgeTask
from semwire_node.evaluation.region_scores import covering
from semwire_node.evaluation.stage_scores import score_stages
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.inputs import unit_image
from semwire_node.instruments.grains import simulate_grains
from semwire_node.instruments.timber import simulate_timber
from semwire_node.stages.pipeline import Pipeline
from semwire_node.stages.relabelling import relabel
from semwire_node.stages.scene import Scene
from semwire_node.stages.topology import borders

EDGES = {"name": "edges", "model": {"type": "edges"}, "unet": {"encoder": "coarse-to-fine", "widths": (8, 16)}}


def test_late_fusion_outvotes_a_view_that_stands_apart():
    agreed = torch.rand(50, 4, generator=torch.Generator().manual_seed(0)).mul(9).softmax(dim=1)
    views = torch.stack([agreed, agreed, torch.full_like(agreed, 0.25) + 0.7 * (torch.eye(4)[0] - 0.25)])
    _, mean, median, majority, _ = MultiView(4, 4, 4, ("distance", "angle", "boundary"))._late(views)
    assert torch.allclose(median, agreed, atol=1e-4) and torch.allclose(mean, views.mean(dim=0))
    assert torch.equal(majority.argmax(dim=1), agreed.argmax(dim=1))
    assert (weights := _rv_weights(views))[2] < weights[0] == weights[1] and weights.sum() == pytest.approx(1)


def test_a_region_network_learns_a_model_s_mistakes(tmp_path):
    for seed in range(6):
        board = simulate_timber(seed, (400, 400), log=False)
        # These masks count the board's knots the other way round from the model.
        for part, pixels in (("images", board.image), ("masks", np.where(board.labels, 2, 0).astype(np.uint8))):
            (tmp_path / part).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / part / f"{seed}.png")
    config = Config(
        name="regions",
        model={"type": "regions"},
        regions={"refines": "timber", "maps": 10, "specks": 0},
        images=[{"folder": "."}],
        classes={"Clear wood": [0], "Knot": [1], "Dead knot": [2]},
        training={"steps": 120, "crops": 1, "learning_rate": 0.02},
        augment={"rotate_deg": 0},
    )
    Image.fromarray(np.eye(400, dtype=np.uint8)).save(tmp_path / "masks" / "5.png")
    train(config, tmp_path, tmp_path / "regions.pt")
    assert convert_checkpoint(tmp_path / "regions.pt", tmp_path / "bundle").difference < 1e-4
    bundle, labels = Bundle(tmp_path / "bundle"), simulate_timber(9, (400, 400), log=False).labels
    labels[:3, :3], sure = 7, np.full(labels.shape, 240, np.uint8)
    classes = {
        key: Phase(key, name, "") for key, name in ((0, "clear wood"), (1, "Knot"), (5, "Dead knot"), (7, "Paint"))
    }
    for fusion in (None, "rv", "boundary"):
        np.testing.assert_array_equal(
            relabel(bundle, labels, sure, classes, fusion)[0], np.where(labels == 1, 5, labels)
        )
    with pytest.raises(InputError, match="has none of them"):
        relabel(bundle, labels * 0 + 7, sure, {7: classes[7]})
    scores = score_stages(Bundle("timber"), Pipeline([{"type": "regions", "model": bundle.path}]), tmp_path)
    assert list(scores.scores) == ["model alone", "after regions"] and len(scores.scores["after regions"]["dice"]) == 6


def test_the_loss_pulls_harder_on_a_gap_than_on_a_harmless_miss(tmp_path):
    task = EdgeTask(Config(**EDGES, grains={"specimens": 2}, training={"steps": 1}), tmp_path)
    task.batch(1, 1, np.random.default_rng(0))
    truth = 1 + (np.indices((40, 60))[1] >= 20) + (np.indices((40, 60))[1] >= 40)
    odds = torch.tensor(np.where(borders(truth), 4.0, -4.0))
    odds[10, 19:21], odds[10, 39] = -3, -3
    odds.requires_grad_()
    task.loss(torch.stack([0 * odds, odds])[None], torch.tensor(truth)[None]).backward()
    assert odds.grad[10, 19:21].min() < 30 * odds.grad[10, 39] < 0


def test_an_edge_network_parts_touching_grains(tmp_path):
    config = Config(**EDGES, grains={"specimens": 8}, training={"steps": 200, "crop_px": 48, "learning_rate": 0.02})
    train(config, tmp_path, tmp_path / "edges.pt")
    convert_checkpoint(tmp_path / "edges.pt", tmp_path / "bundle")
    grains, pipeline = simulate_grains(0), Pipeline([{"type": "edges", "model": "bundle"}], tmp_path)
    solid, classes = grains.labels > 0, {0: Phase(0, "Resin", ""), 1: Phase(1, "Quartz", "")}
    regions = pipeline.run(
        pipeline.all, Scene(unit_image(grains.image), solid.astype(np.int16), grains.image, classes)
    ).regions
    assert covering(regions[solid], grains.labels[solid]) > 0.5 and not regions[~solid].any()
