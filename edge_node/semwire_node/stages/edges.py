"""Stage `edges`: regions from an edge map."""

from typing import Literal

from pydantic import PositiveFloat
from scipy import ndimage, special

from semwire.errors import InputError
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import TrainedNetwork
from semwire_node.inference.windowed import WindowedNetwork
from semwire_node.stages.persistence import Landscape
from semwire_node.stages.scene import Scene
from semwire_node.stages.stage import Blur, Stage, example_scene


class EdgeStage(Stage):
    """With no model, the image itself is the edge map."""

    type: Literal["edges"] = "edges"
    lifetime: PositiveFloat = 0.15
    blur_px: Blur = 1.0

    def can_use(self, bundle: Bundle) -> bool:
        network = bundle.manifest.network
        return isinstance(network, TrainedNetwork) and network.unet is not None and len(network.classes) == 2

    def example(self, bundle: Bundle | None) -> Scene:
        return example_scene(channels=len(bundle.manifest.trained.image_scale) if bundle else 1)

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        if bundle is None:
            inside = 1 - scene.image.mean(axis=2)
        elif (have := scene.image.shape[2]) != (want := len(bundle.manifest.trained.image_scale)):
            raise InputError("model_mismatch", f"the image has {have} channels but the edge model needs {want}")
        else:
            inside = special.softmax(WindowedNetwork.of(bundle, scene.image).logits(), axis=0)[0]
        landscape = Landscape(ndimage.gaussian_filter(inside * ~scene.background, self.blur_px))
        return scene.parted(landscape.regions(self.lifetime), landscape.diagram())
