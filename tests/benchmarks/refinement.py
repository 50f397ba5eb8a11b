"""Persistence, consensus and edges. Settings are the stages' defaults, or are chosen here on the training split."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import semwire
from semwire.mineralogy.regions import Regions
from semwire_node.evaluation.region_scores import covering, variation_of_information
from semwire_node.inference.inputs import unit_image
from semwire_node.inference.windowed import WindowedNetwork
from semwire_node.instruments import sem
from semwire_node.instruments.grains import simulate_grains
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.readers.pictures import picture_files, read_picture
from semwire_node.instruments.simulator import simulate
from semwire_node.stages.consensus import ConsensusStage, segment_variously
from semwire_node.stages.edges import EdgeStage
from semwire_node.stages.persistence import Landscape
from semwire_node.stages.relabelling import relabel
from semwire_node.stages.scene import Scene
from semwire_node.stages.split import SplitStage
from semwire_node.stages.topology import TopologyErrors, enclosed, filled, pieces
from semwire_node.worker.process import spawn_worker
from tests.benchmarks import regions
from tests.benchmarks.report import timed

GRAIN_CLASSES = {0: semwire.Phase(0, "Resin", ""), 1: semwire.Phase(1, "Quartz", "")}


def scene(image, labels=None):
    shown = np.full(image.shape[:2], -1, np.int16) if labels is None else labels.astype(np.int16)
    return Scene(unit_image(image), shown, np.zeros(shown.shape, np.uint8), GRAIN_CLASSES)


def chambers(data):
    arrays = np.load(data / "foraminifera" / "chambers.npz")
    pairs = list(zip(arrays["edge_prob"], arrays["regions"].astype(int), strict=True))
    return pairs[:160], pairs[160:]


def inner_covering(ours, truth):
    """Of the chambers or grains alone: the outside is easy, and most of the picture."""
    return covering(ours[truth > 0], truth[truth > 0])


def persistence(report, data):
    import gudhi
    from gudhi.sklearn.cubical_persistence import CubicalPersistence  # pip install scikit-learn

    noise = np.random.default_rng(0).random((1024, 1024), np.float32)
    for name, values in (("noise", noise), ("smoothed noise", ndimage.gaussian_filter(noise, 3))):
        ours = min(timed(lambda values=values: Landscape(values).diagram())[0] for _ in range(4))
        peer = timed(lambda values=values: gudhi.CubicalComplex(vertices=-values).compute_persistence())[0]
        special = min(timed(CubicalPersistence([0]).fit_transform, [-values])[0] for _ in range(3))
        detail = f"{ours:.3f} s against {peer:.2f} s; its special case for 2-D images takes {special:.3f} s"
        report.target(f"diagram of 1024² {name}, against gudhi's cubical complex", peer / ours, ">=", 5, "x", detail)
    settings, (training, test) = np.arange(0.05, 0.96, 0.05).round(2), chambers(data)
    methods = {
        "threshold": lambda edges, level: filled(enclosed(ndimage.gaussian_filter(edges / 255, 1) > level)),
        "raw threshold": lambda edges, level: filled(enclosed(edges > 255 * level)),
        "lifetime": lambda edges, level: EdgeStage(lifetime=level).run(scene(edges), None).regions,
    }
    curves = {
        name: [
            [np.mean([inner_covering(method(e, level), truth) for e, truth in part]) for level in settings]
            for part in (training, test)
        ]
        for name, method in methods.items()
    }
    plain = max((curves["threshold"][1], curves["raw threshold"][1]), key=max)
    chosen, ours = int(np.argmax(curves["lifetime"][0])), np.array(curves["lifetime"][1])
    detail = f"lifetime {settings[chosen]}; the threshold is given its best level on the test set itself"
    report.target("covering of foraminifera chambers", ours[chosen], ">", max(plain), detail=detail)
    good = [settings[np.array(curve) >= max(plain) - 0.02] for curve in (ours, plain)]
    detail = f"lifetimes {good[0][0]} to {good[0][-1]}, thresholds {good[1][0]} to {good[1][-1]}"
    report.target("settings within 0.02 of the best threshold", len(good[0]), ">", len(good[1]), detail=detail)
    grains = [simulate_grains(seed) for seed in range(40)]
    before = np.mean([inner_covering(ndimage.label(each.labels > 0)[0], each.labels) for each in grains])
    after = np.mean(
        [
            inner_covering(SplitStage().run(scene(each.image, each.labels > 0), None).regions, each.labels)
            for each in grains
        ]
    )
    report.figure(
        "covering of simulated touching grains", f"{before:.3f} as connected regions, {after:.3f} after split"
    )


def consensus(report, data):
    rows = []
    for file in picture_files(data / "bsds500" / "test"):
        image, people = read_picture(file), np.load(file.with_suffix(".npz"))["segmentations"]
        found = segment_variously(unit_image(image)) | {"ours": ConsensusStage().run(scene(image), None).regions}
        scores = [
            [(covering(each, truth), variation_of_information(each, truth)) for truth in people]
            for each in found.values()
        ]
        rows.append(np.mean(scores, axis=1))
    *inputs, ours = np.mean(rows, axis=0)
    mean, each_best = np.mean(inputs, axis=0), np.array(rows)[:, :-1]
    for column, (name, relation, best) in enumerate(
        (("covering", ">", np.max), ("variation of information", "<", np.min))
    ):
        detail = f"best input {best(np.array(inputs)[:, column]):.3f}; "
        detail += f"best for each image {best(each_best[..., column], axis=1).mean():.3f}"
        report.target(
            f"BSDS500 {name}, against the mean of its inputs", ours[column], relation, mean[column], detail=detail
        )


def topological_errors(bundle, pairs, levels):
    """By level of the edge's log odds: gaps, false splits and lost regions."""
    maps = [(np.diff(WindowedNetwork.of(bundle, image).logits(), axis=0)[0], pieces(truth)) for image, truth in pairs]
    found = [[TopologyErrors.of(odds > level, truth) for odds, truth in maps] for level in levels]
    return np.array([np.sum([(each.gaps, each.splits, each.lost) for each in row], axis=0) for row in found])


def edges(report, data):
    (training, test), levels = chambers(data), np.arange(-4, 2.1, 0.5)
    grains = [(each.image, each.labels) for each in map(simulate_grains, range(200))]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for column, part in enumerate(("images", "masks")):
            (folder / part).mkdir()
            for n, pair in enumerate(training[:110]):
                Image.fromarray(pair[column].astype(np.uint8)).save(folder / part / f"{n}.png")
        real = {"grains": None, "images": [{"folder": "."}]}
        cases = (
            ("foraminifera", real, {"crop_px": 144}, training[110:], test),
            ("simulated grains", {}, {}, grains[150:], grains[:150]),
        )
        for name, source, schedule, held_out, pairs in cases:
            at_half, at_best = [], []
            for n, loss in enumerate(({"topology_weight": 0}, {})):
                bundle = regions.trained(
                    "grain-edges", folder, folder / f"{name} {n}", training=schedule | loss, **source
                )
                level = levels[topological_errors(bundle, held_out, levels).sum(axis=1).argmin()]
                half, best = topological_errors(bundle, pairs, (0, level))
                at_half.append(half)
                at_best.append(best)
            for how, (plain, ours) in (
                ("at a probability of a half", at_half),
                ("at each one's best threshold on held-out images", at_best),
            ):
                detail = f"gaps, splits and lost regions {plain.tolist()} to {ours.tolist()}"
                report.target(
                    f"{name}, fewer topological errors {how}",
                    100 * (1 - ours.sum() / plain.sum()),
                    ">=",
                    30,
                    "%",
                    detail,
                )


def speed(report, data):
    rock, rng = simulate(1), np.random.default_rng(0)
    yx = pattern("grid", rock.shape, 0.03, rng)
    counts = rock.measure(yx, rng)
    with tempfile.TemporaryDirectory() as scratch:
        network = regions.trained(
            "demo-regions", data, Path(scratch, "regions"), training={"steps": 100}, regions={"maps": 10}
        )
        stages = ("--model=demo", f"--stage=regions,model={network.path}", "--stage=split")
        with spawn_worker(*stages) as spawned, semwire.connect(spawned.endpoint) as worker:
            run = sem.start_run(worker, rock, "run")
            first, second = (run.open_field(name, rock.shape) for name in "AB")
            for field in (first, second):
                field.add_tile((0, 0), rock.image)
                field.add_points(yx, counts)
            first.close()
            for stage in ("split", "regions"):
                seconds = np.median([timed(first.refine, [stage])[0] for _ in range(5)])
                report.target(f"{stage} on a simulated 500² field, over TCP", seconds, "<", 0.5, " s")

            def waits():
                return 1000 * np.percentile([timed(second.suggest, 50)[0] for _ in range(100)], 99)

            quiet = (waits(), waits())[1]
            with semwire.connect(spawned.endpoint) as other:
                with pytest.raises(semwire.WorkerTimeout):
                    other.run("run").field("A").refine(["regions", "split"] * 8, timeout_s=0.01)
                report.target(
                    "suggest on the next field meanwhile, p99", waits(), "<", 20, " ms", f"{quiet:.1f} ms with no stage"
                )
    for side in (245, 760):
        labels = np.kron(rng.integers(0, 13, (side, side)), np.ones((2, 2), int)).astype(np.int16)
        classes = {key: semwire.Phase(key, name, "") for key, name in enumerate(network.manifest.network.classes)}
        seconds = timed(relabel, network, labels, np.full(labels.shape, 200, np.uint8), classes)[0]
        report.figure(f"region network on {len(Regions.of(labels).area):,} regions", f"{seconds:.2f} s")


PARTS = (persistence, consensus, speed, regions.synthetic, regions.faces, regions.minerals, edges)
