"""The multi-view region network: Karam et al.'s two tables, and minerals. Each part trains its own models."""

import copy
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage, special

from semwire.mineralogy.regions import Regions
from semwire_exporter import convert_checkpoint
from semwire_exporter.config import Config
from semwire_exporter.regions.network import MultiView, multi_view_loss
from semwire_exporter.training import train
from semwire_node.assembly import build_engine
from semwire_node.evaluation.region_scores import shape_scores
from semwire_node.evaluation.scores import Scores
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import FUSIONS
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.readers.pictures import read_labelled
from semwire_node.instruments.simulator import simulate
from semwire_node.stages.region_graph import region_graph
from semwire_node.stages.relabelling import OUTPUTS, relabel
from semwire_node.stages.topology import filled
from tests.benchmarks.report import read_map

CONFIGS = Path(__file__).parents[2] / "exporter" / "configs"
SYNTHETIC_VIEWS = ("distance", "vertical", "horizontal")
PLACES = np.array([(25, 25), (25, 64), (30, 103), (70, 45), (95, 100), (105, 25)])
# The paper's figures, for 50, 20, 10 and 5 training images; and its DSC, box DSC and Hausdorff distance for 15 and 5.
TABLE_1 = {
    "distance": (0.81, 0.74, 0.74, 0.70), "vertical": (0.73, 0.67, 0.66, 0.63), "horizontal": (0.83, 0.76, 0.69, 0.68),
    "concatenation": (0.99, 0.99, 0.98, 0.96), "attention": (0.93, 0.94, 0.92, 0.87), "mean": (0.94, 0.94, 0.92, 0.87),
    "median": (0.91, 0.89, 0.87, 0.83), "majority": (0.85, 0.82, 0.83, 0.78), "rv": (0.90, 0.90, 0.88, 0.85),
}  # fmt: skip
TABLE_2 = {
    "U-Net": ("0.70 0.59 37.4", "0.71 0.56 54.1"), "distance": ("0.70 0.61 27.1", "0.68 0.57 53.3"),
    "angle": ("0.67 0.57 42.5", "0.62 0.52 74.3"), "boundary": ("0.70 0.61 28.4", "0.67 0.56 59.9"),
    "vertical": ("0.70 0.61 28.5", "0.50 0.42 119.9"), "horizontal": ("0.67 0.58 39.6", "0.58 0.48 92.7"),
    "concatenation": ("0.70 0.60 29.3", "0.69 0.58 47.9"), "attention": ("0.70 0.61 27.4", "0.71 0.60 41.3"),
    "mean": ("0.70 0.61 27.5", "0.71 0.60 42.0"), "median": ("0.70 0.61 27.7", "0.71 0.60 41.8"),
    "majority": ("0.70 0.60 27.9", "0.71 0.60 42.4"), "rv": ("0.70 0.61 27.5", "0.72 0.60 40.5"),
}  # fmt: skip


def altered(rng):
    """Six squares on a background, moved about, whose noisy class probabilities are often wrong."""
    labels = np.zeros((130, 130), np.int16)
    for key, (y, x) in enumerate(PLACES + rng.integers(-9, 10, (6, 2)), 1):
        labels[y - 8 : y + 8, x - 8 : x + 8] = key
    regions = Regions.of(labels)
    graph, truth = region_graph(regions, regions.label, 7, np.ones(labels.shape)), np.eye(7)[regions.label][1:, 1:]
    weights = (graph.weights * (graph.others > 0))[1:]  # the background is no node
    features = special.softmax(3 * truth + rng.normal(0, 1.8, truth.shape), axis=1)
    others, weights = (graph.others[1:] - 1).clip(0), weights / weights.sum(axis=1, keepdims=True)
    return features.astype(np.float32), others, weights, graph.attributes[1:], truth.astype(np.float32)


def joined(images):
    features, others, weights, attributes, truth = (
        torch.from_numpy(np.concatenate(part)) for part in zip(*images, strict=True)
    )
    others = others + 6 * (torch.arange(len(others)) // 6)[:, None]
    return (features, others, weights, attributes, others, weights), truth


def accuracy(network, graph, truth):
    return (network(*graph).argmax(dim=2) == truth.argmax(dim=1)).float().mean(dim=1).numpy()


def fit_as_the_paper(training, validation):
    network, best = MultiView(6, 6, 16, SYNTHETIC_VIEWS), (-1, None)
    optimizer = torch.optim.Adam(network.parameters(), 0.01, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 50, 0.5)
    for epoch in range(300):
        optimizer.zero_grad()
        (multi_view_loss(network(*training[0]), training[1], 3) / len(training[1])).backward()
        optimizer.step()
        schedule.step()
        if epoch % 10 == 9 and (score := accuracy(network, *validation).mean()) >= best[0]:
            best = score, copy.deepcopy(network)
    return best[1]


def synthetic(report, data):
    rng, columns = np.random.default_rng(0), []
    torch.manual_seed(0)
    pool, tests = [altered(rng) for _ in range(100)], [altered(rng) for _ in range(50)]
    for count, held_out, draws in ((50, 15, 10), (20, 10, 10), (10, 5, 10), (5, 5, 25)):
        scores = []
        for _ in range(draws):
            drawn = [pool[i] for i in rng.permutation(100)]
            network = fit_as_the_paper(joined(drawn[:count]), joined(drawn[count : count + held_out]))
            scores.append(np.mean([accuracy(network, *joined([each])) for each in tests], axis=0))
        columns.append(np.mean(scores, axis=0))
    graph, truth = joined(tests)
    report.figure(
        "synthetic nodes right before the network", f"{(graph[0].argmax(1) == truth.argmax(1)).float().mean():.2f}"
    )
    rows = dict(zip((*SYNTHETIC_VIEWS, *FUSIONS), np.transpose(columns), strict=True))
    for name, row in rows.items():
        report.figure(
            name, "  ".join(f"{ours:.2f} ({paper:.2f})" for ours, paper in zip(row, TABLE_1[name], strict=True))
        )
    report.target("concatenation, 50 training images", rows["concatenation"][0], ">=", 0.99)


def trained(config, data, out, **changes):
    """The bundle of a training file, with some of its tables' keys changed."""
    values = Config.from_toml(CONFIGS / f"{config}.toml").model_dump()
    values |= {key: values[key] | change if isinstance(change, dict) else change for key, change in changes.items()}
    train(Config.parse(values, config), data, out.with_suffix(".pt"))
    convert_checkpoint(out.with_suffix(".pt"), out)
    return Bundle(out)


def without_rims(mask):
    """The masks were resized with interpolation, which drew stray classes, one pixel wide, along every border."""
    kept = sum((key + 1) * ndimage.binary_opening(mask == key, np.ones((3, 3))) for key in range(9))
    return (filled(kept) - 1).astype(np.uint8)


def face_scores(chosen, held_out, tests, seed):
    """Train on these faces alone; by method, the mean scores on the test faces."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, scores = Path(scratch), defaultdict(list)
        for part in ("images", "masks"):
            (folder / "fasseg" / "train" / part).mkdir(parents=True)
            for n, face in enumerate(chosen):
                pixels = face.image if part == "images" else without_rims(face.labels)
                Image.fromarray(pixels).save(folder / "fasseg" / "train" / part / f"{n}.png")
        changes = {"seed": seed, "training": {"held_out": held_out / len(chosen)}}
        unet = trained("faces", folder, folder / "unet", **changes)
        network = trained("faces-regions", folder, folder / "regions", **changes, regions={"refines": "unet"})
    fusion = network.manifest.network.fusion
    for face in tests:
        result = LocalField(build_engine(unet), face).close()
        maps = {name: relabel(network, result.labels, result._confidence, result.classes, name)[0] for name in OUTPUTS}
        truth = without_rims(face.labels)
        for name, labels in ({"U-Net": result.labels} | maps).items():
            scores[name].append(list(shape_scores(labels, truth).values()))
        for name, labels in (("U-Net", result.labels), (fusion, maps[fusion])):
            scores[f"{name}, masks as stored"].append(list(shape_scores(labels, face.labels).values()))
    return {name: np.mean(values, axis=0) for name, values in scores.items()}, fusion


def faces(report, data):
    classes, rng = Config.from_toml(CONFIGS / "faces.toml").classes, np.random.default_rng(0)
    pool, tests = (np.array(list(read_labelled(data / "fasseg" / part, classes))) for part in ("train", "test"))
    for column, (count, held_out) in enumerate(((15, 5), (5, 2))):
        draws = [face_scores(rng.permutation(pool)[: count + held_out], held_out, tests, seed) for seed in range(4)]
        means, fusion = {name: np.mean([each[name] for each, _ in draws], axis=0) for name in draws[0][0]}, draws[0][1]
        for name, (dice, box, far) in means.items():
            paper = f"(paper: {TABLE_2[name][column]})" if name in TABLE_2 else ""
            report.figure(f"{count} faces, {name}", f"{dice:.3f} {box:.3f} {far:.1f} {paper}")
        report.target(f"{count} faces, DSC by {fusion}", means[fusion][0], ">", 0.72)
        lower = 100 * (1 - means[fusion][2] / means["U-Net"][2])
        report.target(f"{count} faces, Hausdorff distance under the U-Net's", lower, ">=", 25, "%")


def minerals(report, data):
    real = [read_map(data / "xminlearn" / f"{name}.npz") for name in ("CELL1b_1", "CELL1b_3")]
    with tempfile.TemporaryDirectory() as scratch:
        folder, rng = Path(scratch), np.random.default_rng(0)
        model = trained("xminlearn", data, folder / "model")
        maps = Config.from_toml(CONFIGS / "xminlearn.toml").model_dump()["maps"]
        changes = {"maps": maps, "simulated": None, "regions": {"refines": str(folder / "model")}}
        cases = {
            "simulated": (
                Bundle("demo"),
                trained("demo-regions", data, folder / "demo"),
                list(map(simulate, range(6))),
            ),
            "CELL1b": (model, trained("demo-regions", data, folder / "real", **changes), real),
        }
    for name, (model, network, specimens) in cases.items():
        for fraction in (0.01, 0.111):
            rows = []
            for specimen in specimens:
                field = LocalField(build_engine(model), specimen)
                field.measure(pattern("grid", specimen.shape, fraction, rng), rng)
                result = field.close()
                names = {key: phase.name for key, phase in result.classes.items()}
                for labels in (result.labels, relabel(network, result.labels, result._confidence, result.classes)[0]):
                    scores = Scores.of(specimen.labels, specimen.classes, labels, names)
                    rows.append((100 * scores.error, scores.macro()["f1"], len(Regions.of(labels).area)))
            before, after = np.mean(rows[::2], axis=0), np.mean(rows[1::2], axis=0)
            text = "error {:.2f} to {:.2f}%, macro-F1 {:.3f} to {:.3f}, regions {:.0f} to {:.0f}"
            report.figure(f"{name} minerals at {fraction:.1%}", text.format(*np.c_[before, after].ravel()))
