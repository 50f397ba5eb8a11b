"""`evaluate` on a folder of pictures and masks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from tqdm import tqdm

from semwire.errors import InputError
from semwire.wire.messages import StartRun
from semwire_node.evaluation.detection import Detection
from semwire_node.evaluation.scores import Scores
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import TrainedNetwork
from semwire_node.inference.trained import TrainedModel
from semwire_node.inference.windowed import WindowedNetwork
from semwire_node.instruments.readers.pictures import read_labelled
from semwire_node.reports.pictures import plain_text


@dataclass(frozen=True)
class PictureScores:
    folder: str
    model: str
    pictures: int
    pixels: Scores
    detection: Detection

    def table(self) -> str:
        ious = ", ".join(
            f"{name} {iou:.3f}" for name, iou in zip(self.pixels.names, self.pixels.per_class()["iou"], strict=True)
        )
        return f"{self.folder}: {self.pictures} pictures, model {self.model}\nIoU by class: {ious}\n{self.detection}"

    def to_json(self) -> dict[str, Any]:
        about = {"folder": self.folder, "model": self.model, "pictures": self.pictures}
        return about | self.detection.to_json() | {"pixels": self.pixels.to_json()}


def score_pictures(bundle: Bundle, folder: Path) -> PictureScores:
    network = bundle.manifest.network
    if not isinstance(network, TrainedNetwork) or not network.unet:
        raise InputError("model_mismatch", f"pictures need a U-Net, and model {bundle.manifest.name} has none")
    model = TrainedModel(bundle, StartRun("", 0, "pictures", 1.0, ()))
    names = tuple(each.name for each in network.classes)
    confusions = []

    def pictures() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for each in tqdm(read_labelled(folder, network.mask_values), unit=" pictures", disable=None, leave=False):
            assert each.labels is not None
            model.check_tile(each.image)
            logits = WindowedNetwork.of(bundle, each.image).logits()
            pairs = each.labels.astype(int) * len(names) + logits.argmax(axis=0)
            confusions.append(np.bincount(pairs.ravel(), minlength=len(names) ** 2).reshape(len(names), -1))
            yield logits, each.labels

    detection = Detection.of(pictures(), network.defects)
    return PictureScores(
        str(folder), bundle.manifest.name, len(confusions), Scores(names, np.sum(confusions, 0)), detection
    )


@plain_text
def save_picture_scores(path: Path, scores: Sequence[PictureScores]) -> None:
    figure = Figure((11, 4.6 * len(scores)), dpi=100, layout="constrained")
    for row, each in zip(figure.subfigures(len(scores), squeeze=False)[:, 0], scores, strict=True):
        row.suptitle(f"{each.folder}, model {each.model}")
        roc, trade = row.subplots(1, 2)
        detection = each.detection
        roc.semilogx(*detection.roc())
        roc.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(1e-5, 1))
        roc.xaxis.set_major_formatter("{x:g}")
        roc.xaxis.set_minor_formatter(LogFormatter())
        roc.set_title(f"Defect pixels: AUROC {detection.auroc:.4f}, IoU {detection.iou:.3f}")
        trade.plot(*detection.curve()[:, :0:-1].T, label="by least confidence")
        trade.plot(*detection.per_defect()[::-1], "o", label="as the model lists them")
        trade.set(xlabel="recall", ylabel="precision", title=f"{detection.true} defects, one by one")
        trade.legend()
        for axes in (roc, trade):
            axes.grid(alpha=0.3)
    figure.savefig(path)
