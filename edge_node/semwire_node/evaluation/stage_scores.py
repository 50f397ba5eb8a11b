"""`evaluate` with stages, on a folder of pictures and masks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from skimage.measure import label
from tqdm import tqdm

from semwire.errors import InputError
from semwire_node.assembly import build_engine
from semwire_node.evaluation.region_scores import covering, shape_scores, variation_of_information
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.inputs import unit_image
from semwire_node.inference.manifest import TrainedNetwork
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.readers.pictures import read_labelled
from semwire_node.reports.pictures import plain_text
from semwire_node.stages.pipeline import Pipeline
from semwire_node.stages.scene import Scene
from semwire_node.stages.topology import TopologyErrors, pieces

_MODEL = "model alone"


@dataclass(frozen=True)
class StageScores:
    folder: str
    model: str
    scores: dict[str, dict[str, list[float]]]
    """By step and measure, a value for each picture."""

    def table(self) -> str:
        measures = list(next(iter(self.scores.values())))
        lines = [
            f"{self.folder}, model {self.model}; means over pictures",
            " " * 18 + "".join(f"{m:>14}" for m in measures),
        ]
        for step, values in self.scores.items():
            lines.append(f"{step:<18}" + "".join(f"{np.mean(values[each]):14.3f}" for each in measures))
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        means = {step: {key: np.mean(each) for key, each in values.items()} for step, values in self.scores.items()}
        return {"folder": self.folder, "model": self.model, "means": means, "by_picture": self.scores}


def score_stages(bundle: Bundle, pipeline: Pipeline, folder: Path) -> StageScores:
    """Under a trained model the masks hold its classes. Under the untrained one they number regions."""
    network = bundle.manifest.network
    scores = defaultdict[str, dict[str, list[float]]](lambda: defaultdict(list))
    classes = network.mask_values if isinstance(network, TrainedNetwork) else None
    for each in tqdm(read_labelled(folder, classes), unit=" pictures", disable=None, leave=False):
        assert each.labels is not None
        result = LocalField(build_engine(bundle), each).close()
        truth = pieces(each.labels)
        scenes = {_MODEL: (scene := Scene(unit_image(each.image), result.labels, result._confidence, result.classes))}
        for spec in pipeline.all:
            scenes[f"after {spec['type']}"] = scene = pipeline.run([spec], scene)
        for step, scene in scenes.items():
            if classes or scene.regions is not None:
                regions = label(scene.labels + 2, connectivity=1) if scene.regions is None else scene.regions + 1
                values = shape_scores(scene.labels, each.labels) if classes else {}
                values |= {"covering": covering(regions, truth), "vi_bits": variation_of_information(regions, truth)}
                values |= {"topo_errors": TopologyErrors.between(regions, truth).count}
                for key, value in values.items():
                    scores[step][key].append(value)
    if not scores:
        raise InputError("bad_value", "these stages make no regions without a trained model; give --model")
    return StageScores(str(folder), bundle.manifest.name, scores)


@plain_text
def save_stage_scores(path: Path, scored: Sequence[StageScores]) -> None:
    figure = Figure((15, 3.6 * len(scored)), dpi=100, layout="constrained")
    for row, each in zip(figure.subfigures(len(scored), squeeze=False)[:, 0], scored, strict=True):
        row.suptitle(f"{each.folder}, model {each.model}; the spread over pictures")
        measures = list(next(iter(each.scores.values())))
        for axes, measure in zip(row.subplots(1, len(measures)), measures, strict=True):
            axes.boxplot(
                [values[measure] for values in each.scores.values()],
                tick_labels=[s.replace(" ", "\n") for s in each.scores],
            )
            axes.set_title(measure.replace("_", " "))
    figure.savefig(path)
