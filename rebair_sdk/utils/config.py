"""The base of all typed settings."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from rebair_sdk.errors import RebairError
from rebair_sdk.utils.compat import ModelMetaclass

Role = Literal["robust", "precise"]


def complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    unknown = first["type"] == "extra_forbidden"
    message = "there is no such setting" if unknown else first["msg"].removeprefix("Value error, ")
    place = ".".join(map(str, first["loc"]))
    message = message[0].lower() + message[1:].rstrip(".")
    return f"{place}: {message}" if place else message


class _Checked(ModelMetaclass):
    """Pydantic would run an `__init__` for nested fields too, and their errors lose their place."""

    def __call__(cls, *args: Any, **fields: Any) -> Any:
        try:
            return super().__call__(*args, **fields)
        except ValidationError as error:
            raise RebairError(f"Bad {cls.__name__}: {complaint(error)}.") from None


class Config(BaseModel, metaclass=_Checked):
    """Immutable, rejects unknown fields, and its constructor fails with a `RebairError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
