"""Inputs on which other libraries have gone wrong, and outside data when it is beside the checkout."""

import csv
import json
from datetime import datetime
from itertools import islice
from pathlib import Path

import pytest

from duly import Cron, CronError
from tests.cron.reference import Reference

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases"

# What is tried: (expression and zone, start, the nearest fire times in UTC).
FORWARD = {
    "daily time in the spring gap": (
        "0 2 * * * America/Los_Angeles",
        "2025-03-08T12:00:00-08:00",
        "2025-03-09T10:00 2025-03-10T09:00 2025-03-11T09:00",
    ),
    "half-hourly keeps the second pass": (
        "*/30 * * * * Europe/Athens",
        "2013-10-27T03:30:00+03:00",
        "2013-10-27T01:00 2013-10-27T01:30 2013-10-27T02:00",
    ),
    "search from inside the second pass": (
        "30 * * * * Europe/Helsinki",
        "2017-10-29T03:45:00+02:00",
        "2017-10-29T02:30 2017-10-29T03:30 2017-10-29T04:30",
    ),
    "evenings after the autumn change": (
        "0 20 * * * Europe/Paris",
        "2022-10-30T00:00:00+02:00",
        "2022-10-30T19:00 2022-10-31T19:00 2022-11-01T19:00",
    ),
    "hour range after the spring change": (
        "0 7-8 * * * America/Los_Angeles",
        "2020-03-07T08:00:00-08:00",
        "2020-03-08T14:00 2020-03-08T15:00 2020-03-09T14:00",
    ),
    "hourly in a half-hour gap": (
        "0 * * * * Australia/Lord_Howe",
        "2019-10-06T01:43:00+10:30",
        "2019-10-05T15:30 2019-10-05T16:00 2019-10-05T17:00",
    ),
    "half-hour fold fires once": (
        "45 1 * * * Australia/Lord_Howe",
        "2026-04-05T01:45:00+11:00",
        "2026-04-05T15:15 2026-04-06T15:15 2026-04-07T15:15",
    ),
    "just after a gap that ends at 03:45": (
        "50 3 * * * Pacific/Chatham",
        "2026-09-26T03:50:00+12:45",
        "2026-09-26T14:05 2026-09-27T14:05 2026-09-28T14:05",
    ),
    "date with no midnight": (
        "0 0 1 4 11 * America/Sao_Paulo",
        "2018-11-03T23:00:00-03:00",
        "2018-11-04T03:00 2019-11-04T04:00 2020-11-04T04:00",
    ),
    "two-hourly over a midnight gap": (
        "0 0 */2 * * * Africa/Cairo",
        "2025-04-24T22:00:00+02:00",
        "2025-04-24T22:00 2025-04-24T23:00 2025-04-25T01:00",
    ),
    "eight years to a leap day": (
        "0 0 29 2 * UTC",
        "2096-03-01T00:00:00+00:00",
        "2104-02-29T00:00 2108-02-29T00:00 2112-02-29T00:00",
    ),
    "new year after 2099": (
        "0 0 15 6 * UTC",
        "2150-07-01T00:00:00+00:00",
        "2151-06-15T00:00 2152-06-15T00:00 2153-06-15T00:00",
    ),
    "L in short months": (
        "0 0 11 L * ? UTC",
        "2017-02-28T05:00:00+00:00",
        "2017-02-28T11:00 2017-03-31T11:00 2017-04-30T11:00",
    ),
    "31 together with L": (
        "0 0 31,L * * UTC",
        "2024-08-12T00:00:00+00:00",
        "2024-08-31T00:00 2024-09-30T00:00 2024-10-31T00:00",
    ),
    "15W on a Saturday": (
        "0 0 12 15W * ? UTC",
        "2024-05-15T12:00:00+00:00",
        "2024-06-14T12:00 2024-07-15T12:00 2024-08-15T12:00",
    ),
    "31W in a 30-day month": (
        "0 0 0 31W * ? UTC",
        "2025-06-01T00:00:00+00:00",
        "2025-07-31T00:00 2025-08-29T00:00 2025-10-31T00:00",
    ),
    "LW": (
        "0 5 LW * * UTC",
        "2023-10-01T00:00:00+00:00",
        "2023-10-31T05:00 2023-11-30T05:00 2023-12-29T05:00",
    ),
    "5L is only the last Friday": (
        "0 * * * 5L UTC",
        "2024-07-11T12:00:00+00:00",
        "2024-07-26T00:00 2024-07-26T01:00 2024-07-26T02:00",
    ),
    "stepped weekdays from 7": (
        "0 0 * * 7-1/2 UTC",
        "2026-08-17T00:00:00+00:00",
        "2026-08-23T00:00 2026-08-30T00:00 2026-09-06T00:00",
    ),
    "wrapping hours": (
        "0 22-2 * * * UTC",
        "2026-07-02T12:00:00+00:00",
        "2026-07-02T22:00 2026-07-02T23:00 2026-07-03T00:00",
    ),
    "step after a single value": (
        "0 1/2 * ? * * Asia/Shanghai",
        "2019-04-23T11:00:00+08:00",
        "2019-04-23T03:01 2019-04-23T03:03 2019-04-23T03:05",
    ),
    "starred step and weekday must both match": (
        "0 0 */2 * 1 UTC",
        "2024-12-31T12:00:00+00:00",
        "2025-01-13T00:00 2025-01-27T00:00 2025-02-03T00:00",
    ),
}
BACKWARD = {
    "backward over the autumn change": (
        "0 8 * * 1,2,3,4,5 America/New_York",
        "2018-11-04T05:00:00-05:00",
        "2018-11-02T12:00 2018-11-01T12:00 2018-10-31T12:00",
    ),
    "backward to a leap day": (
        "0 0 29 * * UTC",
        "2024-03-02T00:00:00+00:00",
        "2024-02-29T00:00 2024-01-29T00:00 2023-12-29T00:00",
    ),
    "backward past 30 February": (
        "0 3 16,30 * * UTC",
        "2013-03-16T03:00:00+00:00",
        "2013-02-16T03:00 2013-01-30T03:00 2013-01-16T03:00",
    ),
    "backward from half a second past": (
        "0 10 * * * UTC",
        "2018-01-02T10:00:00.500000+00:00",
        "2018-01-02T10:00 2018-01-01T10:00 2017-12-31T10:00",
    ),
    "backward to a fifth Monday": (
        "0 9 * * MON#5 UTC",
        "2024-10-22T09:00:00+00:00",
        "2024-09-30T09:00 2024-07-29T09:00 2024-04-29T09:00",
    ),
}


def outside_lines(name):
    if not (CASES / name).exists():
        pytest.skip(f"{name} is not beside this checkout")
    return (CASES / name).read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("case", FORWARD | BACKWARD)
def test_a_fault_reported_elsewhere(case):
    text, start, expected = (FORWARD | BACKWARD)[case]
    cron = Cron(text)
    walk = cron.upcoming if case in FORWARD else cron.preceding
    found = list(islice(walk(datetime.fromisoformat(start)), 3))
    assert found == [datetime.fromisoformat(t + "Z") for t in expected.split()]


def test_the_vectors_of_other_libraries():
    for row in map(json.loads, outside_lines("peer_vectors.jsonl")):
        found = Cron(row["expr"], tz=row["tz"]).next_after(datetime.fromisoformat(row["start"]))
        assert found == datetime.fromisoformat(row["next"]), row


def test_real_expressions_parse_or_get_a_remedy():
    for row in csv.DictReader(outside_lines("real_expressions.tsv"), delimiter="\t"):
        text = row["expression"]
        dialect = "standard" if row["dialect"] in ("unix", "jenkins") else row["dialect"]
        if text.startswith("H") or " 31 2 " in text:
            with pytest.raises(CronError, match="`jitter`" if text.startswith("H") else "`disabled`"):
                Cron(text, dialect=dialect)
        else:
            cron = Cron(text, dialect=dialect)
            assert cron.next_after(datetime.fromisoformat("2027-01-01T00:00Z")), row
            assert Cron(str(cron)) == cron
            if not text.startswith("@"):
                reference = Reference(cron.expression, dialect=dialect)
                first = cron.next_after(datetime.fromisoformat("2027-01-01T00:00Z"))
                assert reference.has_date(first.date()) and first.time() in reference.times, row
