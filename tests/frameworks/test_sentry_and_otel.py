"""Each attempt has its own span and its own Sentry scope, wherever its handler runs."""

import json
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from duly import App, Retry
from duly.contrib import otel
from duly.testing import Simulation
from tests.support.programs import Programs
from tests.support.timing import MINUTE, START


def watch(folder, kind, log_events="no", started_by="import"):
    """Sentry's SDK patches much of Python, so it is kept out of the tests' own process."""
    with Programs(folder) as programs:
        program = programs.python(
            Path(__file__).with_name("sites") / "watched.py",
            KIND=kind,
            LOG_EVENTS=log_events,
            STARTED_BY=started_by,
        )
        assert program.wait() == 0
    seen = [json.loads(line) for line in (folder / "seen.jsonl").read_text().splitlines()]
    return [[value for kind, value in seen if kind == wanted] for wanted in ("event", "span")]


@pytest.fixture(scope="module", params=[("async", "no"), ("thread", "yes"), ("process", "yes")], ids="-".join)
def seen(request, tmp_path_factory):
    return watch(tmp_path_factory.mktemp("watched"), *request.param)


def by_message(events):
    of_work = [event for event in events if event["tags"]["duly.job"] == "work"]
    found = {event["exception"]["values"][-1]["value"]: event for event in of_work}
    assert len(found) == len(of_work), "an error was reported twice"
    return found


def test_sentry_gets_each_error_once_with_only_its_own_user_tags_and_breadcrumbs(seen):
    events = by_message(seen[0])
    assert sorted(events) == ["down for acme", "down for bolt", "down for nobody"]
    for who in ("acme", "bolt", "nobody"):
        event, is_tenant = events[f"down for {who}"], who != "nobody"
        assert event.get("user") == ({"id": who} if is_tenant else None)
        assert [tag for tag in event["tags"] if "tenant" in tag] == [f"tenant-{who}"] * is_tenant
        assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == [f"began {who}"]
        assert (event["transaction"], event["tags"]["release-train"]) == ("work", "blue")
        assert event["contexts"]["duly"]["key"].endswith(f"#{event['tags']['duly.run_id']}")
        assert event["exception"]["values"][-1]["stacktrace"]["frames"][-1]["function"] == "end"
    assert len({event["contexts"]["trace"]["trace_id"] for event in events.values()}) == 3


def test_sentry_hears_once_of_a_timeout_and_of_a_process_that_died(seen):
    hangs, killed = (event for event in seen[0] if event["tags"]["duly.job"] != "work")
    assert "TimeoutError: timed out after 0.5 s" in hangs["logentry"]["params"]
    assert "the handler's process was killed by SIGKILL" in killed["logentry"]["params"]
    assert [(event.get("user"), event["breadcrumbs"]["values"]) for event in (hangs, killed)] == [
        (None, [])
    ] * 2


def test_the_parent_reports_for_a_child_in_which_sentry_is_not_started(tmp_path):
    events = by_message(watch(tmp_path, "process", started_by="main")[0])
    assert sorted(events) == ["down for acme", "down for bolt", "down for nobody"]
    assert [event.get("user") for event in events.values()] == [None] * 3


def test_each_attempt_has_a_trace_of_its_own_linked_to_its_enqueue(seen):
    spans = seen[1]
    named, by_id = (
        {span["name"]: span for span in spans},
        {span["context"]["span_id"]: span for span in spans},
    )
    attempts = [span for span in spans if span["name"] == "process work"]
    assert (
        len({span["context"]["trace_id"] for span in [*attempts, named["start"]]}) == len(attempts) + 1 == 6
    )
    for who in ("acme", "bolt", "nobody", "fine", "exits"):
        query, is_tenant, fails = named[f"query {who}"], who in ("acme", "bolt"), who not in ("fine", "exits")
        attempt = by_id[query["parent_id"]]
        assert (attempt["name"], attempt["kind"], attempt["parent_id"]) == (
            "process work",
            "SpanKind.CONSUMER",
            None,
        )
        links = [by_id[link["context"]["span_id"]]["name"] for link in attempt["links"]]
        assert links == [f"request {who}"] * is_tenant
        assert query["attributes"]["plan"] == (who if is_tenant else "None")
        assert attempt["status"]["status_code"] == ("ERROR" if fails else "UNSET")
        messages = [event["attributes"]["exception.message"] for event in attempt["events"]]
        assert messages == [f"down for {who}"] * fails
    assert named["process hangs"]["status"]["status_code"] == "ERROR"


def test_a_provider_of_ones_own_sees_retries_tasks_and_stored_schedules():
    exporter, provider, app = InMemorySpanExporter(), TracerProvider(), App("test")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel.instrument(app, tracer_provider=provider)
    app.local("* * * * *", name="a/task")(lambda: None)
    job = app.job(name="job", retry=Retry(attempts=2))(lambda fails=False: 1 / (not fails))
    with Simulation(app, START) as sim:
        job.schedule("acme", "* * * * *")
        with provider.get_tracer("test").start_as_current_span("request") as request:
            run_id = job.enqueue(fails=True)
        sim.advance(MINUTE)
    _, first, second, *ticks = exporter.get_finished_spans()
    for number, span in enumerate((first, second), 1):
        assert [link.context.span_id for link in span.links] == [request.get_span_context().span_id]
        assert (span.attributes["duly.attempt"], span.attributes["error.type"]) == (
            number,
            "ZeroDivisionError",
        )
        assert span.attributes["messaging.message.id"] == str(run_id)
    assert {(span.name, span.attributes["duly.name"], span.links) for span in ticks} == {
        ("process a/task", "a/task", ()),
        ("process job", "job/acme", ()),
    }


@pytest.mark.parametrize(
    ("module", "missing", "package"),
    [("sentry", "sentry_sdk", "sentry-sdk"), ("otel", "opentelemetry", "opentelemetry-api")],
)
def test_a_missing_package_is_named(programs, module, missing, package):
    program = programs.python(
        "-c", f"import sys; sys.modules['{missing}'] = None; import duly.contrib.{module}"
    )
    assert program.wait() == 1
    assert f"pip install {package}" in program.output
