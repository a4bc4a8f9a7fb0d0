"""Exporting operations as traces and metrics, under the names of version 1.41 of the semantic conventions.

No global provider is set: the libraries that look for one would add spans of their own, with URLs and prompts.
"""

import hashlib
import logging
import time
from collections.abc import Collection
from functools import partial
from importlib.metadata import version
from typing import Any

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExportResult, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from mutirao.core import events as ev
from mutirao.outlets import operations
from mutirao.outlets.cursors import Memory
from mutirao.outlets.follower import Delivery, Entry
from mutirao.outlets.operations import Attributes, Operation
from mutirao.store.transaction import Transaction

_SCHEMA = "https://opentelemetry.io/schemas/1.41.0"
_TOKEN_BUCKETS = [4**power for power in range(14)]
_SECOND_BUCKETS = [0.01 * 2**power for power in range(14)]


class _Signal:
    kinds: Collection[type[ev.Event]] = operations.KINDS
    gather_seconds = 0.0
    rest_seconds = 2.0

    def __init__(self) -> None:
        self._started = time.time()
        self._scope = InstrumentationScope("mutirao", version("mutirao"), _SCHEMA)
        ours = Resource.create({"service.name": "mutirao", "service.version": version("mutirao")})
        self._resource = ours.merge(OTELResourceDetector().detect())  # so that OTEL_SERVICE_NAME wins

    def _operations(self, tx: Transaction, entries: list[Entry], memory: Memory) -> list[Operation]:
        return list(operations.Reading(tx, memory, self._started).operations(entries))


class Traces(_Signal):
    key, title = "traces", "the collector of traces"

    def __init__(self) -> None:
        super().__init__()
        self._exporter = OTLPSpanExporter()

    def prepare(self, tx: Transaction, entries: list[Entry], memory: Memory) -> Delivery | None:
        spans = [self._span(operation) for operation in self._operations(tx, entries, memory)]
        return (lambda: self._exporter.export(spans) == SpanExportResult.SUCCESS) if spans else None

    def close(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call]

    def _span(self, operation: Operation) -> ReadableSpan:
        """Made whole, since a tracer would choose the ids itself."""
        attributes = _labels(operation) | operation.details
        if usage := operation.usage:
            attributes |= {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            }
            if usage.usd is not None:
                attributes["mutirao.cost.usd"] = usage.usd
        return ReadableSpan(
            f"{operation.kind} {operation.subject}",
            context=_context(operation.trace, operation.id),
            parent=_context(operation.trace, operation.parent) if operation.parent else None,
            resource=self._resource,
            attributes=attributes,
            kind=SpanKind.CLIENT if operation.kind == "chat" else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if operation.error else StatusCode.UNSET),
            start_time=int(operation.start * 1e9),
            end_time=int(operation.end * 1e9),
            instrumentation_scope=self._scope,
        )


class _MetricExporter(OTLPMetricExporter):
    """Says that it fails, since the library's own log is silenced."""

    is_failing = False

    def export(self, *arguments: Any, **options: Any) -> MetricExportResult:
        result = super().export(*arguments, **options)
        was_failing, self.is_failing = self.is_failing, result != MetricExportResult.SUCCESS
        if self.is_failing and not was_failing:
            logging.getLogger("mutirao").error("Nothing reaches %s.", Metrics.title)
        return result


class Metrics(_Signal):
    key, title = "metrics", "the collector of metrics"

    def __init__(self) -> None:
        super().__init__()
        reader = PeriodicExportingMetricReader(_MetricExporter())
        self._provider = MeterProvider([reader], self._resource, shutdown_on_exit=False)
        meter = self._provider.get_meter(self._scope.name, self._scope.version, _SCHEMA)
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS
        )
        self._seconds = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECOND_BUCKETS
        )

    def prepare(self, tx: Transaction, entries: list[Entry], memory: Memory) -> Delivery | None:
        chats = [operation for operation in self._operations(tx, entries, memory) if operation.kind == "chat"]
        return partial(self._record, chats) if chats else None

    def close(self) -> None:
        self._provider.shutdown()

    def _record(self, chats: list[Operation]) -> bool:
        for chat in chats:
            labels = _labels(chat)
            self._seconds.record(chat.end - chat.start, labels)
            if chat.usage:
                self._tokens.record(chat.usage.input_tokens, labels | {"gen_ai.token.type": "input"})
                self._tokens.record(chat.usage.output_tokens, labels | {"gen_ai.token.type": "output"})
        return True


def _labels(operation: Operation) -> Attributes:
    error: Attributes = {"error.type": operation.error} if operation.error else {}
    return {"gen_ai.operation.name": operation.kind, **operation.labels, **error}


def _context(trace: str, span: str) -> SpanContext:
    def number(name: str, size: int) -> int:
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:size])

    return SpanContext(number(trace, 16), number(f"{trace} {span}", 8), False, TraceFlags(TraceFlags.SAMPLED))
