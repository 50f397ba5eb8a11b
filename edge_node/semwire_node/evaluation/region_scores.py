"""How far two partitions of an image agree, and how well each class's shape is drawn."""

import numpy as np
from scipy import ndimage, sparse


def _overlap(ours: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each pair of regions that overlap: the true one, their common area, and the area of each."""
    table = sparse.coo_array((np.ones(ours.size), (truth.ravel(), ours.ravel())))
    table.sum_duplicates()
    return table.row, table.data, table.sum(axis=0)[table.col], table.sum(axis=1)[table.row]


def covering(ours: np.ndarray, truth: np.ndarray) -> float:
    """Each true region's best IoU with one of ours, averaged by area."""
    region, both, our_area, true_area = _overlap(ours, truth)
    best = np.zeros(region.max() + 1)
    np.maximum.at(best, region, true_area * both / (our_area + true_area - both))
    return float(best.sum() / truth.size)


def variation_of_information(ours: np.ndarray, truth: np.ndarray) -> float:
    """In bits; 0 for equal partitions."""
    _, both, our_area, true_area = _overlap(ours, truth)
    return float((both * np.log2(our_area * true_area / both**2)).sum() / truth.size)


def shape_scores(labels: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Dice, the Dice of bounding boxes, and the Hausdorff distance in pixels.

    They are means over the true classes after the first. One that the map lacks scores 0, 0 and the image's diagonal.
    """
    rows = []
    for key in np.unique(truth[truth > 0]):
        ours = labels == key
        true = truth == key
        if not ours.any():
            rows.append((0.0, 0.0, float(np.hypot(*truth.shape))))
            continue
        (window,) = ndimage.find_objects((ours | true).view(np.uint8))
        ours = ours[window]
        true = true[window]
        boxes = [
            np.outer(*(np.maximum.accumulate(a) & np.maximum.accumulate(a[::-1])[::-1] for a in (m.any(1), m.any(0))))
            for m in (ours, true)
        ]
        furthest = max(ndimage.distance_transform_edt(~one)[other].max() for one, other in ((ours, true), (true, ours)))
        rows.append((_dice(ours, true), _dice(*boxes), furthest))
    return dict(zip(("dice", "box_dice", "hausdorff_px"), np.mean(rows, axis=0).tolist(), strict=True)) if rows else {}


def _dice(one: np.ndarray, other: np.ndarray) -> float:
    return float(2 * (one & other).sum() / (one.sum() + other.sum()))
