import asyncio

from django.db import transaction
from shop.models import Order

from duly import Retry
from duly.contrib.django import app

TWICE = Retry(attempts=2, delay=0)


@app.job(retry=None)
def create(cents):
    Order.objects.create(cents=cents)


@app.job(retry=None)
async def acreate(cents):
    await Order.objects.acreate(cents=cents)


@app.job(retry=None)
async def iterate():
    async for _ in Order.objects.aiterator(chunk_size=1):
        await asyncio.sleep(0.05)


@app.job(retry=None)
def read_then_write():
    with transaction.atomic():
        Order.objects.create(cents=Order.objects.count())


def order_once(tick):
    with transaction.atomic():
        Order.objects.create(cents=tick.attempt)
        tick.complete()
        transaction.set_rollback(tick.attempt == 1)
    if tick.attempt > 1:
        raise RuntimeError("too late to matter")


in_thread = app.job(name="in_thread", retry=TWICE)(order_once)
in_child = app.job(name="in_child", retry=TWICE, process=True)(order_once)


@app.job(retry=None)
def outside_atomic(tick):
    tick.complete()
