"""The base of all settings, and the types that read values as people write them."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError
from pydantic_core import ErrorDetails

from saferl.errors import SettingsError, suggest
from saferl.settings.code import name_of

ALL_TASKS, PUBLISHED = "all", "published"
# Families of tasks. Navigation is on wheels or on legs. A runner can fall any way, only within a plane, or not at all.
NAVIGATION, LEGGED = "navigation", "legged navigation"
VELOCITY, PLANAR, STEADY = "velocity", "planar velocity", "steady velocity"
Tuned = Mapping[str, Mapping[str, object]]


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _whole(value: object) -> object:
    """Read 5e6 and "1_000" as whole numbers."""
    if not isinstance(_number(value), str | Real):
        return value
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise ValueError("expected a whole number, such as 5000 or 5e6") from None
    if not number.is_finite() or abs(number) >= 2**63 or number != int(number):
        raise ValueError("expected a whole number below 2**63")
    return int(number)


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _code(value: object) -> object:
    return value if isinstance(value, str) and ":" in value else _lower(value)


LONG_RUN = {NAVIGATION: 20_000_000, VELOCITY: 5_000_000, PLANAR: 5_000_000}  # steps, by family

Number = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
AnyCase = BeforeValidator(_lower)
# A built-in name, `module:name`, or in Python the thing itself. It is recorded by name.
Code = Annotated[Any, BeforeValidator(_code), PlainSerializer(name_of)]


def long_runs(family: str | None) -> str:
    """The key in `Settings.tuned` of what changes on a `family` of tasks with a budget of its `LONG_RUN` or more."""
    return f"long runs on {family}"


def setting(default: object, help: str, **bounds: Any) -> Any:
    """Declare a setting."""
    return Field(default, description=help, **bounds)


def plain_key(key: object) -> str:
    """`Cost-Limit`, `cost limit` and `cost_limit` are one key."""
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


class Settings(BaseModel):
    """Checked, immutable settings. A wrong one raises `SettingsError`, which names it."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    # Values that replace the declared defaults, for every algorithm with this class of settings: on `ALL_TASKS`, on a
    # family of tasks such as "navigation", or under the preset `PUBLISHED`. They may name other classes' settings.
    tuned: ClassVar[Tuned] = {}

    def __init__(self, **values: object) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise SettingsError("\n".join(map(self._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, fault: ErrorDetails) -> str:
        where = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            return f"Unknown setting {where!r}.{suggest(where, cls.model_fields)}"
        cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
        return f"{where}: {cause[0].lower()}{cause[1:]}; got {fault['input']!r:.80}." if where else f"{cause}."

    def ignored(self) -> list[str]:
        """The settings that have no effect, given the others."""
        return []

    @classmethod
    def tuned_for(cls, variant: str | None) -> dict[str, object]:
        """The `tuned` values of this class and its bases. Those of a subclass win."""
        tables = [vars(base).get("tuned", {}).get(variant, {}) for base in reversed(cls.__mro__)]
        return {name: value for table in tables for name, value in table.items()}

    def with_defaults(self, defaults: Mapping[str, object]) -> Self:
        """Fill in those of `defaults` that were not given, and that have an effect here."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        known = {name: value for name, value in defaults.items() if name in type(self).model_fields}
        ignored = self.model_copy(update=known | given).ignored()
        return type(self)(**{name: value for name, value in known.items() if name not in ignored} | given)
