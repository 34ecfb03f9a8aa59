import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from duly import ConfigError, Tick
from duly.testing import make_tick
from tests.support.timing import START, at


def test_it_has_what_a_real_tick_has():
    local = datetime(2027, 1, 2, 1, tzinfo=ZoneInfo("Europe/Paris"))
    tick = make_tick(local, START, count=24, attempt=2, app="shop", name="bill", meta={"a": 1})
    assert isinstance(tick, Tick)
    assert (tick.at.hour, tick.local_time.hour, tick.since, tick.count) == (0, 1, START, 24)
    assert (tick.key, tick.attempt, tick.meta) == ("shop/bill@2027-01-02T00:00:00Z", 2, {"a": 1})
    assert (tick.cancelled, make_tick(START, cancelled=True).cancelled) == (False, True)
    assert (make_tick(at(60)).since, make_tick(at(60)).count, make_tick(at(60), START).count) == (
        at(60),
        0,
        1,
    )


def test_it_notes_what_the_handler_does():
    first, second = make_tick(START), make_tick(START)
    first.complete(object())
    first.keep_output("done")
    assert (first.completed, first.output, second.completed) == (True, "done", False)
    asyncio.run(second.acomplete(object()))
    assert second.completed


def test_a_naive_time_or_a_period_that_runs_backward_is_refused():
    with pytest.raises(ConfigError, match="`at` must be a datetime with a zone"):
        make_tick(datetime(2027, 1, 1))
    with pytest.raises(ConfigError, match="is after `at`"):
        make_tick(START, at(1))
