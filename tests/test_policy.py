"""`policy.plan`, which decides for tasks and jobs alike. The schedule ticks every ten seconds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duly import Retry, Schedule, policy
from duly.options import Options
from duly.periods import Period, Position
from duly.policy import Turn

TEN = Schedule("*/10 * * * * *")
AFTER_A_RUN = Position(100, 100)


def spans(*periods):
    return [(period.since, period.at, period.ticks) for period in periods if period]


@pytest.mark.parametrize(
    ("options", "now", "turn", "runs", "dropped", "wake"),
    [
        ({}, 109, Turn.FREE, [], [], 110),
        ({}, 110, Turn.FREE, [(100, 110, 1)], [], 120),
        ({}, 135, Turn.FREE, [(100, 130, 3)], [], 140),
        ({"missed": "all", "overlap": "wait"}, 135, Turn.FREE, [(100, 110, 1)], [], None),
        ({"missed": "all", "overlap": "allow"}, 125, Turn.TAKEN, [(100, 110, 1), (110, 120, 1)], [], 130),
        ({"overlap": "wait"}, 125, Turn.TAKEN, [], [], None),
        ({"overlap": "skip"}, 125, Turn.TAKEN, [], [(100, 120, 2)], 130),
        ({"overlap": "skip"}, 125, Turn.TAKEN_BY_BACKFILL, [], [], None),
        ({"max_delay": 3}, 125, Turn.FREE, [], [(100, 120, 2)], 130),
        ({"max_delay": 6, "missed": "all"}, 125, Turn.FREE, [(100, 120, 2)], [(100, 110, 1)], 130),
    ],
)
def test_which_ticks_get_a_run(options, now, turn, runs, dropped, wake):
    plan = policy.plan(TEN, Options(**options), AFTER_A_RUN, now, turn)
    assert (spans(*plan.runs), spans(plan.dropped), plan.wake) == (runs, dropped, wake)


def test_the_first_run_covers_its_own_tick_only():
    assert spans(*policy.plan(TEN, Options(), Position(103), 110, Turn.FREE).runs) == [(100, 110, 1)]


def test_what_a_backfill_covers_is_left_out():
    position = policy.after_backfill(AFTER_A_RUN, [(110, 130)])
    plan = policy.plan(TEN, Options(), position, 150, Turn.FREE)
    assert spans(*plan.runs) == [(100, 110, 1), (130, 150, 2)]
    assert plan.position == Position(150, 150)


def test_the_periods_of_two_dropped_runs_are_both_passed_on():
    position = Position(160, 160)
    for dropped in (Period(140, 110, 3), Period(160, 150, 1)):
        position, _ = policy.pass_on(dropped, position, None)
    assert spans(*policy.plan(TEN, Options(), position, 170, Turn.FREE).runs) == [
        (110, 140, 3),
        (150, 170, 2),
    ]


def test_a_long_catch_up_is_planned_in_parts():
    plan = policy.plan(TEN, Options(overlap="allow", missed="all"), AFTER_A_RUN, 1e9, Turn.FREE, room=7)
    assert (len(plan.runs), plan.position.cursor, plan.wake) == (7, 170, 1e9)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.builds(
        Options,
        overlap=st.sampled_from(["skip", "wait", "allow"]),
        missed=st.sampled_from(["latest", "all"]),
        max_delay=st.sampled_from([None, 4, 25]),
    ),
    st.lists(st.tuples(st.integers(0, 70), st.sampled_from(Turn), st.integers(1, 4)), max_size=25),
)
def test_periods_join_up_whatever_happens(options, steps):
    position, now, end = AFTER_A_RUN, 100, 100
    for wait, turn, room in steps:
        now += wait
        plan = policy.plan(TEN, options, position, now, turn, room)
        for period in plan.runs:
            assert end == period.since < period.at <= now
            assert period.ticks == (period.at - period.since) / 10
            end = period.at
        assert plan.position.cursor >= position.cursor
        position = plan.position


def test_backoff_grows_up_to_its_cap_or_the_next_tick():
    retry = Retry(attempts=5, delay=5, factor=4, cap=100)
    assert [policy.backoff(retry, failures, None) for failures in range(1, 6)] == [5, 20, 80, 100, None]
    assert policy.backoff(retry, 3, 60) == 60
