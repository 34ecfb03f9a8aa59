"""Gives each attempt an OpenTelemetry span, with a link to the span that enqueued its run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

try:
    from opentelemetry import context, propagate, trace
except ModuleNotFoundError as error:
    raise ImportError(f"duly.contrib.otel needs {error.name}: pip install opentelemetry-api") from None

from duly.app import App
from duly.runtime.calling import judging
from duly.runtime.calling.tick import Tick, job_of

__all__ = ["instrument"]


def instrument(app: App, *, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Without a provider it uses the global one, which may be set later. A later call replaces this one."""
    spans = _Spans(tracer_provider)
    for hook in (spans, _present_context):
        app.remove_hook(hook)
    app.around(spans, outermost=True)
    app.on_enqueue(_present_context)


def _present_context() -> dict[str, str]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier


class _Spans:
    def __init__(self, provider: trace.TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("duly", tracer_provider=provider)

    def __eq__(self, other: object) -> bool:
        """An app has one, and this lets `remove_hook` find it."""
        return isinstance(other, _Spans)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a child process whose imports do not call `instrument`. A provider cannot be sent there."""
        return _Spans, ()

    @contextmanager
    def __call__(self, tick: Tick) -> Iterator[None]:
        carrier = {key: value for key, value in tick.meta.items() if isinstance(value, str)}
        sent = propagate.extract(carrier, context.Context())
        enqueue = trace.get_current_span(sent).get_span_context()
        # A run may start days later, so it begins a trace of its own. It keeps the enqueue's baggage.
        token = context.attach(trace.set_span_in_context(trace.INVALID_SPAN, sent))
        try:
            with self._tracer.start_as_current_span(
                f"process {job_of(tick)}",
                kind=trace.SpanKind.CONSUMER,
                attributes=_attributes(tick),
                links=[trace.Link(enqueue)] if enqueue.is_valid else [],
                record_exception=False,
                set_status_on_exception=False,
            ) as span:
                try:
                    yield
                except BaseException as error:
                    if judging.is_failure(error):
                        _record(span, error)
                    raise
        finally:
            context.detach(token)


def _attributes(tick: Tick) -> dict[str, str | int]:
    run = {} if tick.run_id is None else {"messaging.message.id": str(tick.run_id)}
    return {
        "messaging.system": "duly",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": job_of(tick),
        **run,
        "duly.name": tick.name,
        "duly.attempt": tick.attempt,
        "duly.tick": tick.at.isoformat(),
    }


def _record(span: trace.Span, error: BaseException) -> None:
    kind = type(error)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    span.set_attribute("error.type", name)
    span.set_status(trace.StatusCode.ERROR, name)
    with suppress(Exception):  # Its `__str__` may raise, which must not replace the handler's own error.
        span.record_exception(error)
