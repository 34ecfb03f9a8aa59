"""The playground, on every kind of schedule."""

import re
from html import unescape

import pytest

from duly import App
from duly.console import create
from tests.console.support import Page, client_of

RULE = "DTSTART;TZID=Europe/Paris:20270327T023000\r\nRRULE:FREQ=DAILY;COUNT=2"


def open_console():
    return client_of(create(App("none"), authorize=lambda request: True))


def visit(**query):
    return open_console().get("/playground", params={"from": "2027-01-01", **query})


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"expression": RULE}, "2027-03-28 03:30:00 CEST"),
        ({"expression": RULE}, "Every day, at 02:30"),
        ({"expression": RULE + ";BYDAYS=MO"}, "unknown part BYDAYS=MO"),
        ({"expression": f"BEGIN:VEVENT {RULE[:30]}  {' '.join(RULE[30:].split())} END:VEVENT"}, "2 times"),
        ({"expression": "Mon *-*~07/1", "dialect": "systemd"}, "2027-01-25"),
        ({"expression": "0 18 L * * open_on=GB-ENG if_closed=previous"}, "2027-05-28"),
        ({"expression": "@daily end=2026-01-01"}, "no ticks to come"),
        ({"expression": "30 2 * * *", "tz": "Europe/Paris"}, "Clock change on 2027-03-28"),
        (
            {"expression": "0 5 * * *", "tz": "Asia/Tokyo"},
            "2027-01-01 05:00:00 JST",
        ),  # `from` is in the zone.
    ],
)
def test_it_explains(query, expected):
    assert expected in Page(visit(**query)).text


def test_a_rule_keeps_its_line_breaks_as_spaces_in_the_field():
    assert "T023000 RRULE:" in visit(expression=RULE).text


def test_every_example_works_and_keeps_the_zone_if_it_can():
    console = open_console()
    page = console.get("/playground", params={"tz": "Asia/Tokyo"}).text
    links = [unescape(link) for link in re.findall(r'href="(/playground\?expression=[^"]+)"', page)]
    assert sum("Tokyo" in link for link in links) == len(links) - 2 > 5
    for link in links:
        assert re.search(r'id="verdict"[^>]*>\s*<h2>', console.get(link).text), link
