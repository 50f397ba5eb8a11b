"""Settings that people write in files, checked with messages that name the key."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from semwire.errors import InputError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Any, source: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, problem['loc'])) or 'settings'}: "
                + ("unknown key" if problem["type"] == "extra_forbidden" else problem["msg"])
                for problem in error.errors()
            )
            raise InputError("bad_settings", f"{source}: {'; '.join(problems)}") from None

    @classmethod
    def from_toml(cls, path: Path) -> Self:
        return cls.parse(read_toml(path), path)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError("bad_settings", f"{path} is not TOML in UTF-8: {error}") from None
