"""Knots on real boards, fusion on simulated logs, and the speed and memory of strips."""

import itertools
import time
from collections import Counter

import numpy as np
import onnx
import psutil
import torch

import semwire
from semwire_exporter.unet.networks import LightUNet
from semwire_node.channels import ChannelMap
from semwire_node.evaluation.detection import MATCH_IOU, Detection
from semwire_node.evaluation.picture_scores import score_pictures
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.windowed import WindowedNetwork
from semwire_node.instruments.timber import LASER_STEP, PIXEL_UM, simulate_timber
from semwire_node.worker.process import spawn_worker
from tests.benchmarks.report import timed

WIDTH, BLOCK = 1024, 192


def boards(report, data):
    found = score_pictures(Bundle("timber"), data / "wood" / "test").detection
    (precision, recall), close = found.per_defect(), found.per_defect(least_iou=MATCH_IOU)
    report.target("knot IoU on the test boards", found.iou, ">=", 0.65, detail=f"AUROC {found.auroc:.4f}")
    report.target(f"recall of {found.true} knots", recall, ">=", 0.95)
    report.target("at precision", precision, ">=", 0.9)
    report.figure(f"at an IoU over {MATCH_IOU}", f"precision {close[0]:.3f}, recall {close[1]:.3f}")


def fusion(report, data):
    bundle, rng = Bundle("timber"), np.random.default_rng(0)
    logs = [simulate_timber(seed) for seed in range(20)]
    yx = np.argwhere(np.ones(np.array(logs[0].shape) // LASER_STEP)).astype(np.int32) * LASER_STEP + 1

    def score(specimens, heights):
        def logits(log):
            inputs = FieldInputs(log.shape, "values", 1)
            if heights:
                inputs.add_points(yx, heights(log).astype(np.float32))
            return WindowedNetwork.of(bundle, log.image, (inputs, ChannelMap.identity(1))).logits()

        found = Detection.of(((logits(log), log.labels) for log in specimens), bundle.manifest.trained.defects)
        precision, recall = found.per_defect()
        f1 = 2 * precision * recall / (precision + recall)
        text = f"IoU {found.iou:.3f}, precision {precision:.3f}, recall {recall:.3f}"
        return round(found.true * (1 - recall)), f1, text

    alone, fused = score(logs, None), score(logs, lambda log: log.measure(yx, rng))
    report.figure("simulated logs, U-Net alone, which is what absent heights give", alone[2])
    detail = f"{alone[0]} to {fused[0]}; {fused[2]}"
    report.target("missed knots that fusion removes", 100 * (1 - fused[0] / alone[0]), ">=", 50, "%", detail)
    for spread_mm in (0.15, 1, 10):
        _, f1, text = score(logs, lambda log, spread_mm=spread_mm: rng.normal(0, spread_mm, (len(yx), 1)))
        report.target(f"per-knot F1 with noise of {spread_mm} mm for heights", f1, ">=", alone[1], detail=text)
    planed = [simulate_timber(seed, log=False) for seed in range(20, 30)]
    _, f1, text = score(planed, lambda board: board.measure(yx, rng))
    report.target("per-knot F1 on simulated flat boards", f1, ">=", score(planed, None)[1], detail=text)


def scan(worker, name, lines, *, heights=False, faces=1, width=WIDTH, watch=None):
    """Seconds from the first line to the last defect, over TCP, through the journal and on to a subscriber.

    The camera keeps within 12 million pixels of the subscriber, so this is the rate at which no backlog grows.
    """
    log = simulate_timber(1, (16 * BLOCK, width))
    y, x = np.arange(1, BLOCK, LASER_STEP), np.arange(1, width, LASER_STEP)
    yx = np.stack(np.meshgrid(np.arange(1, len(log.image), LASER_STEP), x, indexing="ij"), axis=2).reshape(-1, 2)
    profiles = log.measure(yx, np.random.default_rng(0)).reshape(16, len(y), len(x))
    run = worker.start_run(name, pixel_um=PIXEL_UM, channels=["height"] * heights, kind="values")
    final, bands = Counter(), worker.subscribe(run=name)
    strips, start = [run.open_strip(f"face {n}", width) for n in range(faces)], time.perf_counter()
    for n, strip in itertools.product(range(lines // BLOCK), strips):
        if heights:
            strip.add_profiles(n * BLOCK + y, x, profiles[n % 16])
        strip.add_lines(n * BLOCK, log.image[n % 16 * BLOCK :][:BLOCK])
        while (n * BLOCK * faces - final.total()) * width > 12e6:
            band = next(bands)
            final[band.field] += len(band.flags)
        if watch:
            watch(n * BLOCK)
    assert all(strip.close() for strip in strips)
    bands.close()
    return time.perf_counter() - start


def torch_unet(bundle):
    """The shipped U-Net's weights in torch, with its batch norms folded in as they are in the bundle."""
    graph, unet = onnx.load(bundle.path / "unet.onnx").graph, LightUNet(3, 2, (16, 48, 128), 4).eval()
    held = {each.name: onnx.numpy_helper.to_array(each).astype(np.float32) for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in held:
            held[node.output[0]] = (held[node.input[0]].T * held[node.input[1]]).T
    convolutions = []
    for module in unet.modules():
        if isinstance(module, torch.nn.Sequential) and isinstance(module[1], torch.nn.BatchNorm2d):
            module[1], module[2] = torch.nn.Identity(), torch.nn.ReLU(inplace=True)
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_pre_hook(lambda conv, _: convolutions.append(conv))
    unet(torch.zeros(1, 3, 32, 32))
    for conv, node in zip(list(convolutions), (node for node in graph.node if node.op_type == "Conv"), strict=True):
        weight, bias = (torch.tensor(held[name]) for name in node.input[1:])
        if weight.shape != conv.weight.shape:  # the first, rearranged to take four pixels side by side
            weight = weight.reshape(16, 4, 3, 6, 2).permute(0, 2, 3, 4, 1).reshape(16, 3, 6, 8)[..., :6]
        conv.weight, conv.bias = torch.nn.Parameter(weight), torch.nn.Parameter(bias)
        conv._forward_pre_hooks.clear()
    return unet.to(memory_format=torch.channels_last)


@torch.inference_mode()
def torch_loop(unet, network, image, rows, halo):
    labels, confidence = torch.empty(image.shape[:2], dtype=torch.int16), torch.empty(image.shape[:2])
    offset, scale = (torch.tensor(each) for each in (network.image_offset, network.image_scale))
    for top in range(0, len(image), rows):
        first = max(0, top - halo)
        tile = (torch.from_numpy(image[first : top + rows + halo]) / 255 - offset) * scale
        logits = torch.nn.functional.interpolate(
            unet(tile[None].permute(0, 3, 1, 2)).contiguous(), scale_factor=4, mode="bilinear"
        )
        confidence[top : top + rows], labels[top : top + rows] = logits[0, :, top - first :][:, :rows].softmax(0).max(0)
    return labels.numpy()


def speed(report, data):
    bundle, lines = Bundle("timber"), 192_000
    torch.set_num_threads(2)
    unet, image = torch_unet(bundle), np.tile(simulate_timber(1, (3072, WIDTH)).image, (8, 1, 1))
    with spawn_worker("--model=timber") as spawned, semwire.connect(spawned.endpoint) as worker:
        ours, runs = [], []
        for n in range(3):  # in turns, for the machine's speed drifts
            ours.append(scan(worker, f"alone {n}", lines))
            runs.append(
                [timed(torch_loop, unet, bundle.manifest.trained, image, rows, 80) for rows in (512, 1024, 2048)]
            )
        faces = lines * WIDTH / scan(worker, "faces", lines // 4, faces=4) / 1e6
        wide = lines * WIDTH / scan(worker, "wide", lines // 8, width=8 * WIDTH) / 1e6
        fused = lines / 5 * WIDTH / scan(worker, "fused", lines // 5, heights=True) / 1e6
    alone = lines * WIDTH / np.median(ours) / 1e6
    peer = image.size / 3 / np.median([[seconds for seconds, _ in turn] for turn in runs], axis=0).min() / 1e6
    same = np.mean(runs[0][0][1][:3072] == WindowedNetwork.of(bundle, image[:3200]).logits().argmax(axis=0)[:3072])
    detail = f"{faces:.0f} as four strips, {wide:.0f} at {8 * WIDTH} px wide"
    report.target("U-Net alone over TCP", alone, ">=", 24, " Mpx/s", detail)
    detail = f"it does {peer:.1f} Mpx/s on 2 threads at its best tile size; {same:.2%} of labels agree"
    report.target("against an overlap-tiled torch loop", alone / peer, ">=", 2, "x", detail)
    report.target("fused, heights on 1 pixel in 9", fused, ">=", 6, " Mpx/s")


def latency(report, data):
    """At a sawmill's 6 Mpx/s, from sending a line to a subscriber's holding it as final."""
    sent, delays = {}, []
    with (
        spawn_worker("--model=timber") as spawned,
        semwire.connect(spawned.endpoint) as worker,
        worker.subscribe() as bands,
    ):

        def watch(line):
            sent[line] = time.perf_counter()
            while (left := sent[0] + (line + BLOCK) * WIDTH / 6e6 - time.perf_counter()) > 0:
                if (band := bands.poll(left)) and len(band.flags):
                    delays.append(time.perf_counter() - sent[band.region.rows.start // BLOCK * BLOCK])

        scan(worker, "paced", 40_000, heights=True, watch=watch)
    report.figure("fused at 6 Mpx/s, line to subscriber", f"median {np.median(delays):.3f} s, most {max(delays):.3f} s")


def memory(report, data):
    with spawn_worker("--model=timber") as spawned, semwire.connect(spawned.endpoint) as worker:
        process, resident, disk = psutil.Process(spawned.process.pid), [], []

        def watch(line):
            if line % (16 * BLOCK) == 0:
                resident.append(process.memory_info().rss / 1e6)
                disk.append(worker.status()["journal_bytes"] / 1e6)

        scan(worker, "long", 1_000_000, heights=True, watch=watch)
    early, late = max(resident[: len(resident) // 5]), max(resident[-len(resident) // 5 :])
    detail = f"{early:.0f} and {late:.0f} MB; the journal ends at {disk[-1]:.0f} MB, from {disk[len(disk) // 5]:.0f}"
    report.target("memory over a million fused lines, last fifth against first", late / early, "<=", 1.1, "x", detail)


PARTS = (boards, fusion, speed, latency, memory)
