"""How zones are named, and how their clock changes are found."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import pairwise
from zoneinfo import ZoneInfo, _zoneinfo, available_timezones

import pytest

from duly import Cron, CronError
from duly.cron import zones

NOW = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "form",
    [
        "CRON_TZ={} 0 6 * * *",
        "TZ={} @daily",
        "0 0 6 * * MON {}",
        "0 6 * * * ({})",
        "0 6 * * *({})",
        "0 6 * * * {}",
        "@daily {}",
    ],
)
@pytest.mark.parametrize(
    ("spelling", "tz"),
    [
        *((name, UTC) for name in ("UTC", "utc", "Z", "GMT", "Etc/UTC", "+00:00")),
        ("+05:30", timezone(timedelta(hours=5.5))),
        ("-0800", timezone(timedelta(hours=-8))),
        ("UTC+2", timezone(timedelta(hours=2))),
        ("Europe/London", ZoneInfo("Europe/London")),
        ("aMERICA/port-au-PRINCE", ZoneInfo("America/Port-au-Prince")),
        ("Japan", ZoneInfo("Japan")),
        ("Etc/GMT+5", ZoneInfo("Etc/GMT+5")),
    ],
)
def test_every_spelling_in_every_place(form, spelling, tz):
    cron = Cron(form.format(spelling))
    assert cron.tz == tz
    assert cron == Cron(cron.expression, tz=tz) == Cron(form.format(spelling), tz=tz) == Cron(str(cron))


def test_fields_match_local_time():
    assert Cron("CRON_TZ=+05:30 0 1 * * MON").next_after(NOW) == datetime(2027, 1, 3, 19, 30, tzinfo=UTC)


def test_zones_that_disagree_are_refused_but_one_can_be_replaced():
    for text, tz in [("TZ=UTC @daily", "Asia/Tokyo"), ("TZ=Asia/Tokyo @daily (Europe/Paris)", None)]:
        with pytest.raises(CronError, match="disagree"):
            Cron(text, tz=tz)
    moved = Cron("TZ=Asia/Tokyo quartz: 0 0 6 ? * 1").with_timezone("Europe/Paris")
    assert str(moved) == "CRON_TZ=Europe/Paris quartz: 0 0 6 ? * 1"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("0 6 * * * Europe/Lodnon", "did you mean `Europe/London`?"),
        ("0 6 * * * (America/New York)", "did you mean `America/New_York`?"),
        ("TZ=Paris @daily", "did you mean `Europe/Paris`?"),
        ("0 6 * * * Paris", "did you mean `Europe/Paris`?"),
        ("0 6 * * * PST", "use an IANA name"),
        ("0 6 * * * +24:00", "out of range"),
        ("0 6 * * * UTC+25", "out of range"),
        *(
            (f"TZ={name} @daily", "unknown time zone")
            for name in ("", "localtime", "Europe", "../x", "zone.tab")
        ),
    ],
)
def test_a_bad_zone_gets_a_remedy(text, said):
    with pytest.raises(CronError) as caught:
        Cron(text)
    assert said in str(caught.value)


def test_a_tzinfo_that_cannot_be_written_down_is_refused():
    class Homemade(tzinfo):
        def utcoffset(self, dt):
            return dt and timedelta(hours=dt.month)

    for tz in (Homemade(), timezone(timedelta(seconds=30))):
        with pytest.raises(CronError, match="pass a name"):
            Cron("@daily", tz=tz)


def test_it_needs_no_system_zone_database():
    script = (
        "from datetime import *; from duly import Cron;"
        "print(Cron('30 2 * * * us/central').next_after(datetime(2027, 3, 14, tzinfo=UTC)))"
    )
    environment = os.environ | {"PYTHONTZPATH": ""}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == "2027-03-14 08:00:00+00:00"


def test_no_zone_changes_offset_twice_between_probes():
    for name in available_timezones():
        listed = _zoneinfo.ZoneInfo.no_cache(name)  # The pure-Python class shows its table.
        table = zip(listed._trans_utc, listed._ttinfos, strict=True)
        changes = [at for (_, old), (at, new) in pairwise(table) if old.utcoff != new.utcoff]
        assert all(b - a > zones._PROBE_STRIDE.total_seconds() for a, b in pairwise(changes)), name


def test_a_zone_remembers_a_bounded_number_of_years():
    assert Cron("@yearly", tz="Europe/Oslo").count(NOW, NOW.replace(year=2527)) == 500
    assert len(zones.find_zone("Europe/Oslo")._years) <= zones._YEARS_KEPT
