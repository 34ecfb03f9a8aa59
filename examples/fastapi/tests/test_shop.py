import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from shop.db import Session
from shop.jobs import count_takings
from shop.models import Order, Takings
from sqlalchemy import event, select
from sqlalchemy.orm import Session as BlockingSession

from duly.testing import make_tick

ORDER = {"amount": "19.90", "bill_to": {"name": "Acme", "city": "Lyon"}}


def fail_next_commit():
    def fail(_):
        raise ConnectionError("the database went away")

    event.listen(BlockingSession, "before_commit", fail, once=True)


async def takings():
    async with Session() as session:
        return list(await session.scalars(select(Takings.amount).order_by(Takings.day)))


def test_an_order_is_invoiced(client, sim):
    order = client.post("/orders", json=ORDER).json()
    sim.advance(0)
    assert client.get(f"/orders/{order['id']}/invoices").json() == [{"to": "Acme, Lyon", "amount": "19.90"}]


def test_an_order_that_is_not_stored_is_not_invoiced(client, sim):
    fail_next_commit()
    with pytest.raises(ConnectionError):
        client.post("/orders", json=ORDER)
    assert sim.runs("invoice") == []


def test_a_failed_attempt_leaves_no_second_invoice(client, sim):
    order = client.post("/orders", json=ORDER).json()
    fail_next_commit()
    sim.advance(60)
    [run] = sim.runs("invoice")
    assert (run.state, run.attempt) == ("succeeded", 2)
    assert len(client.get(f"/orders/{order['id']}/invoices").json()) == 1


def test_the_takings_miss_no_order_after_an_outage(client, sim):
    client.post("/orders", json=ORDER)
    sim.advance(timedelta(days=1))
    for _ in range(2):
        client.post("/orders", json=ORDER)
        sim.outage(timedelta(days=1))
    sim.advance(0)
    assert sim.run(takings()) == [Decimal("19.90"), Decimal("39.80")]


def test_the_takings_leave_out_later_orders(database):
    noon = datetime(2027, 1, 1, 12, tzinfo=UTC)

    async def count():
        async with Session.begin() as session:
            session.add_all(
                Order(amount=hours + 1, placed_at=noon + timedelta(hours=hours)) for hours in (0, 1)
            )
        await count_takings(make_tick(noon, since=noon - timedelta(days=1)))
        return await takings()

    assert asyncio.run(count()) == [1]
