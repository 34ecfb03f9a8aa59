from django.db import transaction

from duly import Tick
from duly.contrib.django import app
from shop.models import Count, Invoice, Order


@app.job
def invoice(order_id: int, tick: Tick):
    with transaction.atomic():
        Invoice.objects.create(order_id=order_id)
        tick.complete()


@app.job("CRON_TZ=Europe/Paris 0 6 * * *")
async def count_orders(tick: Tick):
    await Count.objects.acreate(at=tick.at, orders=await Order.objects.acount())
