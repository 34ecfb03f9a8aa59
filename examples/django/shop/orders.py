from django.db import transaction

from shop.jobs import invoice
from shop.models import Order


def place_order(cents: int) -> Order:
    with transaction.atomic():
        order = Order.objects.create(cents=cents)
        invoice.enqueue(order_id=order.pk)
    return order
