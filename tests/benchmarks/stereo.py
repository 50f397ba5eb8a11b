"""Matching beside OpenCV's SGBM on two real pairs, and objects in rendered scenes."""

import numpy as np
from scipy import ndimage

from semwire.maps.defects import COLUMNS
from semwire_node.inference.inputs import unit_image
from semwire_node.instruments.stereo.camera import Shot, grey
from semwire_node.instruments.stereo.matching import fill_from_behind, match
from semwire_node.instruments.stereo.model import CLASSES
from semwire_node.instruments.stereo.occupancy import Occupancy, pack_tile
from semwire_node.instruments.stereo.rendering import render
from semwire_node.instruments.stereo.stage import ObstacleStage
from semwire_node.stages.scene import Scene
from tests.benchmarks.report import timed

# Each set's own rule for a wrong pixel, and a range that holds its disparities.
PAIRS = {"kitti2015_000046": (3, 128), "middlebury2003_cones": (1, 64)}


def sgbm(left, right, count, block):
    import cv2  # pip install opencv-python-headless

    steps = {"P1": 8 * block**2, "P2": 32 * block**2}
    checks = {
        "disp12MaxDiff": 1,
        "uniquenessRatio": 10,
        "speckleWindowSize": 100,
        "speckleRange": 2,
        "preFilterCap": 63,
    }
    return (
        cv2.StereoSGBM.create(0, count, block, mode=cv2.STEREO_SGBM_MODE_HH, **steps, **checks).compute(left, right)
        / 16
    )


def matching(report, data):
    for name, (tolerance, count) in PAIRS.items():
        arrays = np.load(data / "stereo" / f"{name}.npz")
        left, right = ((255 * grey(arrays[side])).round().astype(np.uint8) for side in ("image", "right"))
        truth, known = arrays["disparity"], np.isfinite(arrays["disparity"])

        def wrong(disparity, tolerance=tolerance, truth=truth, known=known):
            return (np.abs(disparity - truth) > tolerance)[..., known]

        ours_s, found = min((timed(match, left, right, count) for _ in range(5)), key=lambda run: run[0])
        peer_s = min(timed(sgbm, left, right, count, 5)[0] for _ in range(5))
        # SGBM leaves holes, and a margin as wide as the range. It gets the same filling, and its best block size.
        peers = [sgbm(left, right, count, block) for block in (3, 5, 7)]
        peer = min(wrong(fill_from_behind(each, each >= 0)).mean() for each in peers)
        errors = wrong(np.where(found.weights > 0, found.disparities, np.inf))
        best = wrong(found.disparities[0])
        detail = f"SGBM with its holes unfilled: {min(wrong(each).mean() for each in peers):.2%}"
        report.target(f"{name}, pixels off by over {tolerance}", 100 * best.mean(), "<=", 100 * peer, "%", detail)
        rescued = 100 * (~errors.all(axis=0))[best].mean()
        detail = f"{(found.weights > 0).sum(axis=0).mean():.2f} candidates a pixel"
        report.target("of those, the truth is another candidate", rescued, ">=", 50, "%", detail)
        sure = found.confident[known]
        report.figure("confident", f"{sure.mean():.1%} of pixels, {best[sure].mean():.2%} of them wrong")
        report.target(
            "time against its 8-path mode", ours_s / peer_s, "<=", 2, "x", f"{ours_s:.3f} s and {peer_s:.3f} s"
        )


def recovered(scene, masks, table):
    """How many boxes have an object with half their mask, by IoU, within a tenth of their distance; and the others."""
    count, both = 0, np.zeros((len(scene.boxes) + 1, len(table) + 1))
    np.add.at(both, (scene.masks, masks), 1)
    iou = both / np.maximum(both.sum(0) + both.sum(1, keepdims=True) - both, 1)
    for box, overlaps in zip(scene.boxes, iou[1:, 1:], strict=True):
        if len(table) and overlaps.max() >= 0.5:
            ahead = table[overlaps.argmax(), COLUMNS.index("y_mm")] / 1000
            count += 0.9 * box[0, 0] <= ahead <= 1.1 * box[1, 0]
    return np.array([count, len(table) - count])


def by_stage(shot, candidates=3, **settings):
    disparities, weights, confident = shot.matches
    weights = weights if candidates > 1 else np.ones_like(weights)
    tile = unit_image(pack_tile(grey(shot.pair.left), disparities[:candidates], weights[:candidates]))
    step = ObstacleStage(plane=shot.ground.plane, **dict(shot.pair.calibration), **settings)
    scene = step.run(
        Scene(tile, np.zeros(confident.shape, np.int16), np.zeros(confident.shape, np.uint8), CLASSES), None
    )
    return scene.regions, scene.defects


def by_threshold(shot, threshold_m):
    best = shot.matches.disparities[:1]
    occupancy = Occupancy.of(shot.ground, best, np.ones_like(best), 1.8 * shot.ground.camera_height_m)
    return occupancy.objects(ndimage.label(occupancy.heights_m > threshold_m)[0], 100)


def objects(report, data):
    training, test = (
        [(scene, Shot.of(scene.pair, 64)) for scene in map(render, seeds)] for seeds in (range(1000, 1030), range(60))
    )

    def total(scenes, method, *settings):
        return sum(recovered(scene, *method(shot, *settings)) for scene, shot in scenes)

    threshold = max((0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6), key=lambda each: total(training, by_threshold, each)[0])
    plain, single, ours = total(test, by_threshold, threshold), total(test, by_stage, 1), total(test, by_stage)
    detail = (
        f"with {ours[1]} false objects against {plain[1]}; that threshold, {threshold} m, is the best on other scenes"
    )
    report.target(
        f"of {5 * len(test)} rendered boxes, against one disparity and a threshold",
        ours[0],
        ">",
        plain[0],
        detail=detail,
    )
    report.figure("one disparity with persistence", f"{single[0]} recovered, {single[1]} false")


PARTS = (matching, objects)
