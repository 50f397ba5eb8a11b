import numpy as np
import pytest
from scipy import ndimage

from semwire import InputError
from semwire_node.instruments.stereo.camera import Shot
from semwire_node.instruments.stereo.matching import match
from semwire_node.instruments.stereo.pairs import Pair
from semwire_node.instruments.stereo.paths import _census, sweep
from semwire_node.instruments.stereo.rendering import render
from tests.benchmarks.stereo import by_stage

TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).random((40, 200)), 1).astype(np.float32)


def test_the_vector_code_sums_what_plain_loops_do():
    left, right, count = TEXTURE[:9, :45], TEXTURE[:9, 5:50] + TEXTURE[20:29, :45], 64
    words = [_census(np.pad(image, ((3, 3), (4, 4)), "edge")) for image in (left, right)]
    grey, total = ((left - left.min()) * (255 / float(np.ptp(left)))).astype(int), np.zeros((9, 45, count))
    costs = np.full(total.shape, 20.0)
    for d in range(45):
        costs[:, d:, d] = np.bitwise_count(words[0][:, d:] ^ words[1][:, : 45 - d])
    for dy, dx in [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]:
        path = costs.copy()
        for y, x in ((y, x) for y in range(9)[:: dy or 1] for x in range(45)[:: dx or 1]):
            if 0 <= y - dy < 9 and 0 <= x - dx < 45:
                before = path[y - dy, x - dx] - path[y - dy, x - dx].min()
                jump = int(10 + 120 / (1 + abs(grey[y, x] - grey[y - dy, x - dx]) / 8))
                path[y, x] += np.minimum(np.minimum(before, ndimage.minimum_filter1d(before, 3) + 10), jump)
        total += path
    found, depths, _ = sweep(left, right, count)
    np.testing.assert_array_equal(depths[0], total.min(axis=2))
    assert np.abs(found[0] - total.argmin(axis=2)).max() <= 0.5


def test_a_shift_is_found_to_a_fraction_of_a_pixel():
    found = match(TEXTURE, ndimage.shift(TEXTURE, (0, -37.4), mode="nearest"), 50)
    assert abs(np.median(found.disparities[0]) - 37.4) < 0.25 and found.confident[:, 50:].mean() > 0.95
    assert not found.confident[:, :35].any() and np.allclose(found.weights.sum(axis=0), 1)


def test_a_repeated_pattern_keeps_each_of_its_disparities_and_is_not_confident():
    stripes = np.tile(TEXTURE[:, :11], 40)
    found = match(stripes[:, :-3], stripes[:, 3:], 32)
    middle = np.s_[:, 10:30, 300:400]
    assert (np.sort(found.disparities[middle].round(), axis=0).T == [3, 14, 25]).all()
    assert (found.weights[middle] > 0.1).all() and not found.confident[middle[1:]].any()


@pytest.mark.parametrize(("belt", "height_m"), [(False, 1.6), (True, 1.2)])
def test_the_ground_is_found_from_the_side_and_from_above(belt, height_m):
    scene = render(2, belt=belt)
    ground = Shot.of(scene.pair, 64).ground
    y, x = np.nonzero(scene.masks == 3)
    places = ground.place(y, x, scene.disparity[y, x])
    assert ground.camera_height_m == pytest.approx(height_m, rel=0.02)
    assert places[1].min() == pytest.approx(scene.boxes[2, 0, 1], abs=0.03 * height_m)
    assert places[2].max() == pytest.approx(scene.boxes[2, 1, 2], abs=0.03 * height_m)


def test_a_swapped_pair_too_short_a_range_and_too_large_a_one_are_refused():
    pair = render(2).pair
    with pytest.raises(InputError, match="swapped"):
        Shot.of(Pair("swapped", pair.right, pair.left, pair.calibration), 64)
    with pytest.raises(InputError, match="raise --disparities"):
        Shot.of(pair, 32)
    with pytest.raises(InputError, match="shrink"):
        match(*np.zeros((2, 2000, 2000), np.uint8), 1024)


def test_boxes_on_a_belt_are_found_from_above():
    scene = render(3, (320, 640), belt=True)
    masks, table = by_stage(Shot.of(scene.pair, 64))
    tops = [table[np.bincount(masks[scene.masks == n]).argmax() - 1, -1] / 1000 for n in range(1, 6)]
    assert np.isclose(tops, scene.boxes[:, 1, 2], atol=0.02).sum() >= 3
