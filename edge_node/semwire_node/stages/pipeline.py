"""The stages that a worker has, with their models, and those that a client may ask for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from semwire.errors import InputError
from semwire.messages import Phase
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import RegionNetwork, TrainedNetwork
from semwire_node.stages.scene import Scene
from semwire_node.stages.steps import ConsensusStep, EdgeStep, ObjectStep, ObstacleStep, RegionStep, SplitStep, Step

Spec = Mapping[str, Any]
"""A stage's `type` and settings, as they are written, sent and stored."""
STEPS: dict[str, type[Step]] = {
    "regions": RegionStep,
    "split": SplitStep,
    "edges": EdgeStep,
    "consensus": ConsensusStep,
    "objects": ObjectStep,
    "obstacles": ObstacleStep,
}
_MOST_STEPS = 16


def _parse(spec: Spec) -> Step:
    if not isinstance(kind := spec.get("type"), str) or kind not in STEPS:
        raise InputError("bad_value", f"there is no stage {kind!r:.40}; there are {', '.join(STEPS)}")
    try:
        return STEPS[kind].parse(spec, f"stage {kind}")
    except InputError as error:
        raise InputError("bad_value", error.message) from None


class Pipeline:
    def __init__(self, specs: Sequence[Spec] = (), folder: Path = Path(), device: str = "auto") -> None:
        """Models lie relative to `folder`."""
        steps = list(map(_parse, specs))
        self._bundles = {step.type: Bundle(folder / step.model, device) for step in steps if step.model}
        self._settings = {step.type: _plain(step) for step in steps}
        if len(self._settings) < len(steps):
            raise InputError("bad_value", "a stage is listed twice")
        for kind, bundle in self._bundles.items():
            network = bundle.manifest.network
            edges = isinstance(network, TrainedNetwork) and network.unet and len(network.classes) == 2
            if not {"regions": isinstance(network, RegionNetwork), "edges": edges}.get(kind):
                raise InputError("bad_bundle", f"stage {kind} cannot use {bundle.path}, a {network.type} model")
        self.on_close = self.complete([self._settings[step.type] for step in steps if step.on_close])
        self.all = self.complete(list(self._settings.values()))

    @classmethod
    def of(cls, bundle: Bundle, specs: Sequence[Spec] | None, device: str = "auto") -> "Pipeline":
        """These stages or, with None, the bundle's own."""
        return cls(bundle.manifest.stages, bundle.path, device) if specs is None else cls(specs, device=device)

    def complete(self, specs: Sequence[Spec]) -> tuple[dict[str, Any], ...]:
        """A client's stages, checked, with the worker's settings for whatever they leave out."""
        if any("model" in spec for spec in specs) or len(specs) > _MOST_STEPS:
            raise InputError(
                "bad_value", f"ask for up to {_MOST_STEPS} stages, with no model: those are the worker's to name"
            )
        steps = [_parse({**self._settings.get(str(spec.get("type")), {}), **spec}) for spec in specs]
        if any(step.type == "regions" for step in steps) and "regions" not in self._bundles:
            raise InputError("model_mismatch", "stage regions needs a model; serve with --stage regions,model=BUNDLE")
        return tuple(map(_plain, steps))

    def run(self, specs: Sequence[Spec], scene: Scene) -> Scene:
        for step in map(_parse, self.complete(specs)):
            scene = step.run(scene, self._bundles.get(step.type))
        return scene

    def warm_up(self) -> None:
        """Compile what the worker's own stages need, for compiling would hold up acquisition."""
        labels = np.eye(8, dtype=np.int16)
        for spec in self.on_close:
            bundle = self._bundles.get(spec["type"])
            network = bundle.manifest.network if bundle else None
            image = np.ones((8, 8, len(network.image_scale) if isinstance(network, TrainedNetwork) else 1), np.float32)
            names = network.classes if isinstance(network, RegionNetwork) else "ab"
            classes = {key: Phase(key, name, "") for key, name in enumerate(names)}
            if spec["type"] in ("regions", "split", "edges", "objects"):
                self.run([spec], Scene(image, labels, np.full((8, 8), 200, np.uint8), classes))


def _plain(step: Step) -> dict[str, Any]:
    return step.model_dump(exclude={"model", "on_close"}, exclude_none=True)
