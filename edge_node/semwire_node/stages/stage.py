"""What every stage has. docs/stages.md explains the keys."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from semwire.wire.messages import Phase
from semwire_node.inference.bundle import Bundle
from semwire_node.settings import Settings
from semwire_node.stages.scene import Scene

Blur = Annotated[float, Field(ge=0, le=50)]


class Stage(Settings):
    """A stage turns one scene into the next. A subclass's fields are its settings."""

    type: str
    model: Path | None = None
    on_close: bool = True
    needs_model: ClassVar[bool] = False

    @property
    def repeats(self) -> tuple[str, ...]:
        """The other fields whose labels it needs in `scene.repeats`."""
        return ()

    def can_use(self, bundle: Bundle) -> bool:
        return False

    def example(self, bundle: Bundle | None) -> Scene | None:
        """A scene to run on when the worker starts, so that no field waits for the compiler."""
        return example_scene()

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        raise NotImplementedError


def example_scene(channels: int = 1, class_names: Sequence[str] = ("a", "b")) -> Scene:
    classes = {key: Phase(key, name, "") for key, name in enumerate(class_names)}
    image = np.ones((8, 8, channels), np.float32)
    return Scene(image, np.eye(8, dtype=np.int16), np.full((8, 8), 200, np.uint8), classes)
