"""The keys of a pipeline file."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)
from pydantic.alias_generators import to_pascal
from pydantic_core import PydanticCustomError

from etlrelay.connectors.clickhouse.remote import require_http_dsn
from etlrelay.core.errors import did_you_mean
from etlrelay.declarative.queries import Query

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_AMOUNT = rf"(\d+\.?\d*|\.\d+)({'|'.join(_UNITS)})"


def seconds(duration: object) -> float:
    """A duration as Go writes it.

    >>> seconds("1m30s"), seconds("500ms")
    (90.0, 0.5)
    """
    if str(duration) != "0" and not re.fullmatch(f"(?:{_AMOUNT})+", str(duration)):
        raise ValueError("expected a duration with its unit, such as 500ms, 30s or 1m30s")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_AMOUNT, str(duration)))


def _query(reference: object, info: ValidationInfo) -> Query:
    if not isinstance(reference, str):
        raise ValueError("expected the name of a query")
    assert info.context is not None
    return Query.parse(reference, info.context["templates"])


def _address(text: str) -> str:
    if not re.fullmatch(r".*:\d{1,5}", text):
        raise ValueError("expected a host and a port, such as 127.0.0.1:9001")
    return text


Duration = Annotated[float, BeforeValidator(seconds), Field(le=1e9)]
QueryRef = Annotated[Query, PlainValidator(_query)]
Count = Annotated[int, Field(ge=0)]
Values = dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], bool | int | float | str]


class Section(BaseModel):
    """Takes its keys in any letter case, and an empty value as if the key were absent."""

    model_config = ConfigDict(
        alias_generator=to_pascal,
        arbitrary_types_allowed=True,
        coerce_numbers_to_str=True,
        frozen=True,
        hide_input_in_errors=True,
    )
    # Keys of AGT's that mean nothing here.
    ignored: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, Mapping):
            raise ValueError("expected keys with values")
        keys = {str(field.alias).lower(): field for field in cls.model_fields.values()}
        ignored = {name.lower() for name in cls.ignored}
        spelled = {}
        for key, value in data.items():
            folded = str(key).lower()
            if folded in ignored or folded.endswith(("chansize", "channelsize")):
                assert info.context is not None
                info.context["ignored"].append(str(key))
            elif folded not in keys or keys[folded].alias in spelled:
                names = [str(field.alias) for field in keys.values()]
                advice = did_you_mean(key, names) or f" The keys here are {', '.join(names)}."
                reason = "the key is given twice" if folded in keys else f"unknown key.{advice}"
                raise PydanticCustomError("key", "{reason}", {"reason": reason, "key": str(key)})
            elif value is not None or issubclass(cls, OneOf):
                spelled[keys[folded].alias] = {} if value is None else value
        return spelled


class OneOf(Section):
    def chosen(self) -> list[Section]:
        return [value for _, value in self if value is not None]


class Querying(Section):
    clickhouse_settings: Values = Field(default_factory=dict)


class Local(Section):
    ignored = (
        *("Bundles", "BundlesPath", "BinaryPath", "Logging", "Env", "DisableCleanup"),
        *("ServerSettings", "Dsn", "Vars"),
    )
    settings: Values = Field(default_factory=dict)
    working_dir: str | None = None


class Remote(Section):
    ignored = ("Logging", "MaxOpenConns", "MaxIdleConns", "ConnMaxLifetime")
    dsn: Annotated[str, AfterValidator(require_http_dsn)] = Field(repr=False)
    settings: Values = Field(default_factory=dict)


class Engine(OneOf):
    ignored = ("Bundles", "BinaryPath", "Logging", "StartupProbe")
    local: Local | None = None
    remote: Remote | None = None

    @model_validator(mode="after")
    def _at_most_one(self) -> Self:
        if len(self.chosen()) > 1:
            raise ValueError("give Local or Remote, not both")
        return self


class Init(Querying):
    queries: tuple[QueryRef, ...] = ()


class Source(Querying):
    query: QueryRef
    poll_interval: Duration = 0
    stop_after: Count = 0
    stop_on_empty: bool = False


class Execute(Querying):
    queries: tuple[QueryRef, ...]
    pool_size: Count = 1
    ordered: bool = False


class Buffer(Querying):
    enter: QueryRef | None = None
    queries: tuple[QueryRef, ...] = ()
    condition: QueryRef | None = None
    leave: QueryRef | None = None
    max_duration: Duration = 0
    max_rows: Count = 0


class Debug(Querying):
    id: str = "debug"
    pretty: bool = False


class Sleep(Querying):
    duration: Duration


class Metric(Section):
    name: str = Field(pattern=r"^[A-Za-z_:][A-Za-z0-9_:]*$")
    type: Annotated[Literal["COUNTER", "GAUGE"], BeforeValidator(lambda text: str(text).upper())]


class Metrics(Querying):
    query: QueryRef
    metrics: tuple[Metric, ...]


class Stage(OneOf):
    execute: Execute | None = None
    buffer: Buffer | None = None
    debug: Debug | None = None
    sleep: Sleep | None = None
    metrics: Metrics | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if len(self.chosen()) != 1:
            raise ValueError("a stage is one of Execute, Buffer, Debug, Sleep and Metrics")
        return self


class Config(Section):
    ignored = ("StartupProbe", "Finalizer", "Logging", "Bundles", "BinaryPath")
    engine: Engine = Field(default_factory=Engine)
    init: Init = Field(default_factory=Init)
    source: Source
    stages: tuple[Stage, ...] = ()
    prom_addr: Annotated[str, AfterValidator(_address)] | None = None
