from datetime import UTC, datetime, timedelta

from django.test import TestCase

from duly.contrib.django import app
from duly.testing import Simulation
from shop.models import Count, Invoice
from shop.orders import place_order


class OrderTests(TestCase):
    def test_an_order_enqueues_its_invoice(self):
        order = place_order(500)
        [run] = app.runs("invoice")
        self.assertEqual(run.kwargs, {"order_id": order.pk})

    def test_a_week_of_trading(self):
        with Simulation(app, start=datetime(2027, 1, 1, tzinfo=UTC)) as sim:
            order = place_order(500)
            sim.advance(timedelta(days=7))
        self.assertEqual(Invoice.objects.get().order, order)
        self.assertEqual([count.orders for count in Count.objects.all()], [1] * 7)
