"""What the steps of a graph are given: the context and the datasets."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

from etlrelay.core.errors import did_you_mean


class PipelineContext(BaseModel):
    """The settings that every step gets first. Subclass it, and treat it as read-only."""

    model_config = ConfigDict(arbitrary_types_allowed=True)


Ctx = TypeVar("Ctx", bound=PipelineContext)


class DataCatalog(MutableMapping[str, Any]):
    """The datasets of a run, by key.

    >>> catalog = DataCatalog({"events": [1]})
    >>> catalog["top"] = []
    >>> catalog.snapshot()
    {'events': [1], 'top': []}
    """

    def __init__(self, datasets: Mapping[str, Any] | None = None, /) -> None:
        self._datasets = dict(datasets or {})

    def snapshot(self) -> dict[str, Any]:
        """A plain dict of the datasets as they are now. The datasets are not copied."""
        return dict(self._datasets)

    def __getitem__(self, key: str) -> Any:
        if key not in self._datasets:
            raise KeyError(f"there is no dataset {key!r}.{did_you_mean(key, self._datasets)}")
        return self._datasets[key]

    def __contains__(self, key: object) -> bool:
        return key in self._datasets

    def __setitem__(self, key: str, dataset: Any) -> None:
        self._datasets[key] = dataset

    def __delitem__(self, key: str) -> None:
        del self._datasets[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._datasets)

    def __len__(self) -> int:
        return len(self._datasets)

    def __repr__(self) -> str:
        return f"DataCatalog(keys={list(self._datasets)})"
