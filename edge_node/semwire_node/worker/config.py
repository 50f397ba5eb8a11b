"""The worker's configuration file. `deploy/semwire.toml` explains each key."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from semwire.client.link import DEFAULT_ENDPOINT
from semwire_node.settings import Settings

HOME = Path.home() / ".semwire"


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


class Limits(Settings):
    open_fields: PositiveInt = 64
    subscribers: PositiveInt = 100
    memory_mb: Annotated[float, Field(ge=500)] | None = None
    idle_s: PositiveFloat = 600.0


class WorkerConfig(Settings):
    endpoint: str = DEFAULT_ENDPOINT
    data_dir: Path = HOME / "data"
    keys_dir: Path | None = None
    model: Annotated[tuple[Path, ...], BeforeValidator(_listed), Field(min_length=1)] = (Path("class-free"),)
    """The first is the default."""
    library: tuple[Path, ...] = ()
    encoding: str | None = None
    stages: tuple[dict[str, Any], ...] | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt = 1
    metrics_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    limits: Limits = Limits()

    @classmethod
    def load(cls, file: Path | None, options: dict[str, Any]) -> Self:
        """The file's settings, with paths taken from its folder, under those of the `options` that are set."""
        values = {}
        if file:
            read = cls.from_toml(file)

            def beside(path: Path, may_be_a_name: bool = False) -> Path:
                resolved = file.parent / path.expanduser()
                return path if may_be_a_name and len(path.parts) == 1 and not resolved.exists() else resolved

            values = dict(read) | {
                "data_dir": beside(read.data_dir),
                "keys_dir": read.keys_dir and beside(read.keys_dir),
                "model": [beside(path, True) for path in read.model],
                "library": [beside(path, True) for path in read.library],
                "stages": read.stages
                and [
                    stage | ({"model": beside(Path(str(stage["model"])))} if "model" in stage else {})
                    for stage in read.stages
                ],
            }
        given = {key: value for key, value in options.items() if key in cls.model_fields and value is not None}
        return cls.parse(values | given, "the options")
