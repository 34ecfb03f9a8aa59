"""Two tenants' jobs side by side, with the real SDKs of Sentry and OpenTelemetry, whose output is printed."""

import asyncio
import json
import logging
import os
import signal
import sys
import time
from contextlib import contextmanager

import sentry_sdk
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from sentry_sdk.integrations.logging import LoggingIntegration

from duly import App
from duly.contrib import otel, sentry
from duly.testing import Simulation


def keep(kind, value):
    with open("seen.jsonl", "a") as file:
        file.write(json.dumps([kind, value], default=str) + "\n")
    return ""


class Transport(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            keep("event", event)


def start_sdks():
    integrations = [LoggingIntegration(event_level=logging.ERROR)] * (os.environ["LOG_EVENTS"] == "yes")
    sentry_sdk.init(
        "http://key@127.0.0.1/1",
        transport=Transport,
        integrations=integrations,
        auto_enabling_integrations=False,
    )
    sentry_sdk.set_tag("release-train", "blue")
    provider = TracerProvider()
    exporter = ConsoleSpanExporter(formatter=lambda span: keep("span", json.loads(span.to_json())))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)


app, tracer = App("shop"), trace.get_tracer("shop")


@app.around
@contextmanager
def as_tenant(tick):
    if tenant := tick.meta.get("tenant"):
        sentry_sdk.set_user({"id": tenant})
        sentry_sdk.set_tag(f"tenant-{tenant}", "yes")
    yield


def begin(who):
    sentry_sdk.add_breadcrumb(message=f"began {who}", category="shop")
    tracer.start_span(f"query {who}", attributes={"plan": str(baggage.get_baggage("plan"))}).end()


def end(who):
    if who == "exits":
        sys.exit(0)
    if who != "fine":
        raise OSError(f"down for {who}")


async def on_loop(who):
    begin(who)
    await asyncio.sleep(1)
    end(who)


def blocking(who):
    begin(who)
    time.sleep(0.05)
    end(who)


def killed():
    os.kill(os.getpid(), signal.SIGKILL)


KIND = os.environ["KIND"]
work = app.job(name="work", retry=None, process=KIND == "process")(on_loop if KIND == "async" else blocking)
others = [
    app.job(name="hangs", retry=None, timeout=0.5, kwargs={"who": "hangs"})(on_loop),
    app.job(retry=None, process=True)(killed),
]

if os.environ["STARTED_BY"] == "import":
    start_sdks()

if __name__ == "__main__":
    if os.environ["STARTED_BY"] == "main":
        start_sdks()
    for instrument in (otel.instrument, sentry.instrument) * 2:
        instrument(app)
    sentry_sdk.set_user({"id": "whoever started the app"})
    sentry_sdk.add_breadcrumb(message="starting", category="shop")
    with tracer.start_as_current_span("start"), Simulation(app) as sim:
        for who in ("acme", "bolt"):
            token = context.attach(baggage.set_baggage("plan", who, context.Context()))
            with tracer.start_as_current_span(f"request {who}"):
                work.using(meta={"tenant": who}).enqueue(who=who)
            context.detach(token)
        token = context.attach(context.Context())
        work.enqueue_many([{"who": "fine"}, {"who": "exits"}])
        work.using(delay=30).enqueue(who="nobody")
        context.detach(token)
        sim.advance(60)
        for job in others:
            job.enqueue()
            sim.advance(60)
