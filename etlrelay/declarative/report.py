"""The counts of a run: a summary at its end, and Prometheus while it lasts."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from more_itertools import consume

from etlrelay.core.contracts import Transaction
from etlrelay.core.errors import needs_extra
from etlrelay.core.extension import TransactionalSink
from etlrelay.core.run import Run
from etlrelay.declarative.file import PipelineFile
from etlrelay.declarative.sections import Measure
from etlrelay.declarative.session import Session, Task
from etlrelay.stages.metrics import Metrics

_logger = logging.getLogger("etlrelay")


class Report(TransactionalSink[Task]):
    """The end of a YAML pipeline. The tasks have done their work, and are only counted."""

    def __init__(
        self, file: PipelineFile, stages: Mapping[str, Metrics], measures: Sequence[Measure]
    ) -> None:
        self._file, self._stages, self._measures = file, stages, measures

    def begin(self, run: Run, /) -> Transaction[Task]:
        figures = _Figures(Session.of(self._file, run), self._stages, self._measures)
        if (address := self._file.config.prom_addr) is not None:
            _serve(figures, address, run)
        run.cleanup(figures.log)
        return _Counted()


class _Counted(Transaction[Task]):
    def write(self, items: Iterable[Task], /) -> None:
        consume(iter(items))


@dataclass(eq=False)
class _Figures:
    session: Session
    stages: Mapping[str, Metrics]
    measures: Sequence[Measure]

    def _by_stage(self) -> dict[str, dict[str, float]]:
        return {
            name: {
                "tasks": stage.stats.items,
                "errors": stage.stats.errors,
                "seconds": self.session.seconds.get(name, stage.stats.seconds),
            }
            for name, stage in self.stages.items()
        }

    def log(self) -> None:
        for name, figures in self._by_stage().items():
            _logger.info("%s: %d tasks, %d errors, %.3f s", name, *figures.values())
        for measure in self.measures:
            for metric, value in measure.values.items():
                _logger.info("%s: %s = %.15g", measure, metric.name, value)

    def collect(self) -> Iterator[Any]:
        """What Prometheus asks of a collector."""
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for unit in ("tasks", "errors", "seconds"):
            family = CounterMetricFamily(f"etlrelay_stage_{unit}", unit, labels=["stage"])
            for name, figures in self._by_stage().items():
                family.add_metric([name], figures[unit])
            yield family
        for measure in self.measures:
            for metric, value in measure.values.items():
                kind = CounterMetricFamily if metric.type == "COUNTER" else GaugeMetricFamily
                yield kind(metric.name, f"from {measure}", value=value)


def _serve(figures: _Figures, address: str, run: Run) -> None:
    with needs_extra("clickhouse"):
        from prometheus_client import CollectorRegistry, start_http_server
    registry = CollectorRegistry()
    registry.register(figures)
    host, _, port = address.rpartition(":")
    try:
        server, thread = start_http_server(int(port), host.strip("[]") or "0.0.0.0", registry)
    except (OSError, OverflowError) as error:
        raise OSError(f"PromAddr: cannot listen on {address}: {error}") from None
    for action in (thread.join, server.server_close, server.shutdown):
        run.cleanup(action)
