"""The region network at work: every connected region of a map may get another class."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from semwire.errors import InputError
from semwire.mineralogy.regions import Regions
from semwire.wire.messages import Phase
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import FUSIONS, Fusion, RegionNetwork
from semwire_node.stages.region_graph import VIEWS, region_graph
from semwire_node.stages.scene import Scene
from semwire_node.stages.stage import Stage, example_scene

OUTPUTS = (*VIEWS, *FUSIONS)
MOST_REGIONS = 500_000


def _key(name: str) -> str:
    return "background" if name.casefold() == "resin" else name.casefold()


def class_indices(labels: np.ndarray, classes: Mapping[int, Phase], names: Sequence[str]) -> np.ndarray:
    """For each label, the index of its class's name among `names`, or -1."""
    index_of = {_key(name): i for i, name in enumerate(names)}
    lookup = np.full(max(classes, default=0) + 2, -1)
    lookup[list(classes)] = [index_of.get(_key(phase.name), -1) for phase in classes.values()]
    return lookup[labels]


def relabel(
    bundle: Bundle, labels: np.ndarray, confidence: np.ndarray, classes: Mapping[int, Phase], fusion: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """New labels and confidence, from 0 to 255. A class that the network does not know stays as it is."""
    network = bundle.manifest.network
    regions = Regions.of(labels)
    assert isinstance(network, RegionNetwork)
    if len(regions.area) > MOST_REGIONS:
        raise InputError("too_large", f"the map has {len(regions.area)} regions but the limit is {MOST_REGIONS}")
    keys = np.array(list(classes), labels.dtype)
    known, indices = (class_indices(each, classes, network.classes) for each in (keys, regions.label))
    if not (known >= 0).any():
        raise InputError(
            "model_mismatch",
            f"model {bundle.manifest.name} knows {', '.join(network.classes)}, and the map has none of them",
        )
    graph = region_graph(regions, indices, len(network.classes), confidence / np.float32(255))
    probabilities = bundle["regions"](*graph)[0][OUTPUTS.index(fusion or network.fusion)][:, known[known >= 0]]
    chosen = probabilities.argmax(axis=1)
    changed = ((indices >= 0) & (known[known >= 0][chosen] != indices))[regions.numbers]
    sure = (255 * probabilities.max(axis=1) + 0.5).astype(np.uint8)
    return np.where(changed, keys[known >= 0][chosen][regions.numbers], labels), np.where(
        changed, sure[regions.numbers], confidence
    )


class RegionStage(Stage):
    type: Literal["regions"] = "regions"
    fusion: Fusion | None = None
    needs_model: ClassVar[bool] = True

    def can_use(self, bundle: Bundle) -> bool:
        return isinstance(bundle.manifest.network, RegionNetwork)

    def example(self, bundle: Bundle | None) -> Scene:
        assert bundle is not None and isinstance(bundle.manifest.network, RegionNetwork)
        return example_scene(class_names=bundle.manifest.network.classes)

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        assert bundle is not None
        labels, confidence = relabel(bundle, scene.labels, scene.confidence, scene.classes, self.fusion)
        return replace(scene, labels=labels, confidence=confidence, regions=None, defects=None, diagram=None)
