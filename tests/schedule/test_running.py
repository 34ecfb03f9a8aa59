"""Each kind of schedule, stored in a database and ticked on the virtual clock."""

from datetime import UTC, date, datetime, timedelta

from duly import App, Schedule
from duly.testing import Simulation

NOW = datetime(2027, 3, 1, tzinfo=UTC)
SPECS = {
    "rule": "DTSTART;TZID=Europe/Paris:20170307T090000\r\nRRULE:FREQ=WEEKLY;INTERVAL=2\r\nEXDATE:20270309",
    "counted": Schedule("0 9 * * MON", start=date(2027, 2, 22), times=3),
    "interval": Schedule("@every 10d", start=date(2027, 3, 5), end=date(2027, 3, 25)),
    "once": "aws: at(2027-03-20T13:00:00)",
    "timer": "systemd: Mon *-*~07/1",
}


def test_stored_schedules_tick_from_now_until_they_end():
    app, days = App("shop"), {}

    @app.job
    def report(tick, kind):
        days.setdefault(kind, []).append(tick.at.day)

    with Simulation(app, start=NOW) as sim:
        for kind, spec in SPECS.items():
            report.schedule(kind, spec, kind=kind)
        sim.advance(timedelta(days=30))
        assert not any(info.blocked for info in app.schedules())
    assert days == {"rule": [23], "counted": [1, 8], "interval": [5, 15, 25], "once": [20], "timer": [29]}
