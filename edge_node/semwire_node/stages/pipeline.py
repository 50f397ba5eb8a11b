"""The stages that a worker has, with their models, and those that a client may ask for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from semwire.errors import InputError
from semwire_node.inference.bundle import Bundle
from semwire_node.registry import Registry
from semwire_node.stages.scene import Scene
from semwire_node.stages.stage import Stage

STAGES = Registry[type[Stage]](
    "stage",
    {
        "regions": "semwire_node.stages.relabelling:RegionStage",
        "split": "semwire_node.stages.split:SplitStage",
        "edges": "semwire_node.stages.edges:EdgeStage",
        "consensus": "semwire_node.stages.consensus:ConsensusStage",
        "objects": "semwire_node.stages.objects:ObjectStage",
        "obstacles": "semwire_node.instruments.stereo.stage:ObstacleStage",
    },
)
Spec = Mapping[str, Any]
"""A stage's `type` and settings, as they are written, sent and stored."""
_MOST_STAGES = 16


def _parse(spec: Spec) -> Stage:
    kind = str(spec.get("type"))
    try:
        return STAGES[kind].parse(spec, f"stage {kind}")
    except InputError as error:
        raise InputError("bad_value", error.message) from None


def _plain(stage: Stage) -> dict[str, Any]:
    return stage.model_dump(exclude={"model", "on_close"}, exclude_none=True)


def repeats_of(specs: Sequence[Spec]) -> list[str]:
    """The other fields that these stages need."""
    return [name for spec in specs for name in _parse(spec).repeats]


class Pipeline:
    def __init__(self, specs: Sequence[Spec] = (), folder: Path = Path(), device: str = "cpu") -> None:
        """Models lie relative to `folder`."""
        stages = list(map(_parse, specs))
        self._settings = {stage.type: _plain(stage) for stage in stages}
        if len(self._settings) < len(stages):
            raise InputError("bad_value", "a stage is listed twice")
        self._bundles: dict[str, Bundle] = {}
        for stage in stages:
            if stage.model:
                bundle = Bundle(folder / stage.model, device)
                if not stage.can_use(bundle):
                    kind = bundle.manifest.network.type
                    raise InputError("bad_bundle", f"stage {stage.type} cannot use {bundle.path}, a {kind} model")
                self._bundles[stage.type] = bundle
        self.on_close = self.complete([self._settings[stage.type] for stage in stages if stage.on_close])
        self.all = self.complete(list(self._settings.values()))

    @classmethod
    def of(cls, bundle: Bundle, specs: Sequence[Spec] | None, device: str = "cpu") -> Pipeline:
        """These stages or, with None, the bundle's own."""
        return cls(bundle.manifest.stages, bundle.path, device) if specs is None else cls(specs, device=device)

    def complete(self, specs: Sequence[Spec]) -> tuple[dict[str, Any], ...]:
        """A client's stages, checked, with the worker's settings for whatever they leave out."""
        if any("model" in spec for spec in specs) or len(specs) > _MOST_STAGES:
            raise InputError(
                "bad_value", f"ask for up to {_MOST_STAGES} stages, with no model: those are the worker's to name"
            )
        stages = [_parse({**self._settings.get(str(spec.get("type")), {}), **spec}) for spec in specs]
        for stage in stages:
            if stage.needs_model and stage.type not in self._bundles:
                raise InputError(
                    "model_mismatch", f"stage {stage.type} needs a model; serve with --stage {stage.type},model=BUNDLE"
                )
        return tuple(map(_plain, stages))

    def run(self, specs: Sequence[Spec], scene: Scene) -> Scene:
        for stage in map(_parse, self.complete(specs)):
            scene = stage.run(scene, self._bundles.get(stage.type))
        return scene

    def warm_up(self) -> None:
        """Compile what the worker's own stages need, for compiling would hold up acquisition."""
        for stage in map(_parse, self.on_close):
            bundle = self._bundles.get(stage.type)
            if scene := stage.example(bundle):
                stage.run(scene, bundle)
