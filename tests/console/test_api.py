"""The JSON API."""

import pytest


def test_schedules_have_their_meaning_next_tick_and_results(world):
    found = {info["name"]: info for info in world.client.get("/api/schedules").json()}
    assert list(found) == sorted(info.name for info in world.app.schedules())
    assert found["invoice"]["next_at"] == "2027-04-01T00:00:00+00:00"
    assert found["invoice"]["timezone"] == "Europe/Paris"
    assert found["invoice"]["meaning"].startswith("At 02:00")
    assert found["flaky"]["recent"] == ["failed", "failed"]
    assert found["flaky"]["last_run"]["error"] == "ConnectionError: the warehouse hung up"
    assert "held" in found["slow"]["blocked"]
    assert found["warm"]["kind"] == "task"


def test_a_stored_schedule_is_named_with_its_slash(world):
    info = world.client.get("/api/schedules/report/tenant-2?upcoming=2").json()
    assert info["kwargs"] == {"tenant": 2}
    assert info["upcoming"] == ["2027-03-01T08:12:00+00:00", "2027-03-01T08:16:00+00:00"]


@pytest.mark.parametrize("path", ["/api/schedules", "/api/runs", "/api/timeline"])
def test_following_the_link_header_gives_everything_once(world, path):
    address, seen = f"{path}?limit=2", []
    while address:
        response = world.client.get(address)
        seen += response.json()
        address = response.links.get("next", {}).get("url")
    assert len(seen) > 4
    assert seen == world.client.get(path).json()


def test_a_run_has_its_attempts(world):
    [listed] = world.client.get("/api/runs?name=flaky&state=failed&limit=1").json()
    assert world.client.get(f"/api/runs/{listed['id']}").json() == listed
    assert [attempt["number"] for attempt in listed["attempts"]] == [1, 2]
    assert "Traceback" in listed["attempts"][0]["traceback"]


def test_processes_and_stats(world):
    assert [(p["alive"], p["running"]) for p in world.client.get("/api/processes").json()] == [(True, 1)]
    assert {job["job"]: job["failed"] for job in world.client.get("/api/stats").json()}["flaky"] == 2


def test_the_playground(world):
    query = {"expression": "30 2 * * *", "tz": "Europe/Paris", "from": "2027-03-27T12:00Z", "count": 1}
    found = world.client.get("/api/playground", params=query).json()
    assert found["fields"] == {
        "minute": "30",
        "hour": "2",
        "day of month": "*",
        "month": "*",
        "day of week": "*",
    }
    assert found["ticks"] == [
        {
            "at": "2027-03-28T01:00:00+00:00",
            "local": "2027-03-28T03:00:00+02:00",
            "note": "moved from 02:30: the clock jumps from 02:00 to 03:00",
        }
    ]


@pytest.mark.parametrize("name", ["invoice", "report/tenant-1", "warm"])
def test_trigger_pause_and_resume(world, name):
    run_id = world.client.post(f"/api/schedules/{name}/trigger").json()["run_id"]
    world.sim.advance(2)
    assert world.client.get(f"/api/runs/{run_id}").json()["state"] == "succeeded"
    paused = world.client.post(f"/api/schedules/{name}/pause").json()
    assert (paused["paused"], paused["next_at"]) == (True, None)
    resumed = world.client.post(f"/api/schedules/{name}/resume").json()
    assert not resumed["paused"]
    assert resumed["next_at"]


def test_backfill(world):
    span = {"start": "2026-12-15T00:00+01:00", "end": "2027-02-15T00:00Z"}
    path = "/api/schedules/invoice/backfill"
    assert world.client.post(path, json=span | {"dry_run": True}).json() == {"runs": 2, "dry_run": True}
    assert world.app.runs("invoice") == []
    assert world.client.post(path, json=span).json() == {"runs": 2, "dry_run": False}
    assert len(world.app.runs("invoice")) == 2


def test_a_misspelt_parameter_of_a_write_is_refused_rather_than_ignored(world):
    body = {"start": "2026-12-15T00:00Z", "end": "2027-02-15T00:00Z", "dryrun": True}
    response = world.client.post("/api/schedules/invoice/backfill", json=body)
    assert response.status_code == 400
    assert "did you mean `dry_run`?" in response.json()["error"]
    assert world.app.runs("invoice") == []


def test_retry_and_cancel(world):
    failed, running = world.app.runs("flaky")[0], world.app.runs("slow")[0]
    assert world.client.post(f"/api/runs/{failed.id}/retry").json()["state"] == "queued"
    assert world.client.post(f"/api/runs/{running.id}/cancel").json()["stopping"] is True
    world.sim.advance(10)
    assert world.app.get_run(running.id).state == "cancelled"
    assert world.app.get_run(failed.id).attempt == 4


BACKFILL = "/api/schedules/steady/backfill"
BAD = [
    ("GET", "/api/runs?limit=501", {}, 400, "from 1 to 500"),
    ("GET", "/api/runs?limit=0", {}, 400, "from 1 to 500"),
    ("GET", "/api/schedules?limit=-1", {}, 400, "from 1 to 500"),
    ("GET", "/api/schedules?limit=1e9", {}, 400, "from 1 to 500"),
    ("GET", "/api/schedules?upcoming=11", {}, 400, "from 1 to 10"),
    ("GET", "/api/schedules?blocked=maybe", {}, 400, "true or false"),
    ("GET", "/api/timeline?limit=51", {}, 400, "from 1 to 50"),
    ("GET", "/api/timeline?span=10y", {}, 400, "one of 5m"),
    ("GET", "/api/runs?state=done", {}, 400, "one of queued"),
    ("GET", "/api/runs?before=9999999999999999999", {}, 400, "id of a run"),
    ("GET", "/api/runs/one", {}, 400, "id of a run"),
    ("GET", "/api/runs/9999999999999999999", {}, 404, "no run has id"),
    ("GET", "/api/schedules/a%00b", {}, 404, "no task or job"),
    ("GET", "/api/schedules/report/nobody", {}, 404, "no stored schedule"),
    ("GET", "/api/nothing", {}, 404, "Not Found"),
    ("GET", "/api/playground", {}, 400, "`expression` is required"),
    ("GET", "/api/playground?expression=0+25+*+*+*", {}, 400, "hour `25` is out of range 0-23"),
    ("GET", "/api/playground?expression=@daily&count=101", {}, 400, "from 1 to 100"),
    ("GET", "/api/playground?expression=@daily&dialect=x", {}, 400, "dialect"),
    ("GET", "/api/playground?expression=@daily&tz=a%00b", {}, 400, "zone"),
    ("GET", "/api/playground?expression=@daily&from=0001-01-01T00:00Z", {}, 400, "1970 to 9000"),
    ("GET", "/api/playground?expression=" + "1," * 1001, {}, 400, "the limit is 2,000"),
    ("DELETE", "/api/runs/1", {}, 405, "Method Not Allowed"),
    ("POST", "/api/runs/1/retry", {}, 400, "only a failed or cancelled run"),
    ("POST", "/api/schedules/stedy/pause", {}, 404, "did you mean `steady`"),
    ("POST", BACKFILL, {"json": {"start": "2027-01-01T00:00Z"}}, 400, "`end` is required"),
    ("POST", BACKFILL, {"json": {"start": "2027-01-01T00:00"}}, 400, "needs an offset"),
    ("POST", BACKFILL, {"json": {"start": "yesterday"}}, 400, "must be a time"),
    ("POST", BACKFILL, {"json": []}, 400, "JSON object"),
    ("POST", BACKFILL, {"content": "{", "headers": {"Content-Type": "application/json"}}, 400, "not JSON"),
    ("POST", BACKFILL, {"content": '{"dry_run": true}'}, 415, "Content-Type"),
    ("POST", BACKFILL, {"json": {"start": "x" * 20_000}}, 413, "over the limit"),
]


def test_bad_requests_are_told_why(world):
    for method, path, sent, status, reason in BAD:
        response = world.client.request(method, path, **sent)
        assert response.status_code == status, (path, response.text)
        assert reason in response.json()["error"], path
