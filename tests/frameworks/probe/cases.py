"""What a project's own tests rely on. Django's runner runs these."""

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from shop.models import Order

from duly.contrib.django import app
from duly.testing import Simulation

from . import jobs


class Isolated:
    """Whichever of the first two runs second would see the other's run."""

    def enqueue_one(self):
        jobs.create.enqueue(cents=1)
        jobs.create.schedule("nightly", "@daily", cents=2)
        assert len(app.runs()) == 1

    def test_one(self):
        self.enqueue_one()

    def test_two(self):
        assert app.schedules(kind="stored") == []
        self.enqueue_one()

    def test_a_rollback_takes_the_run_with_it(self):
        with self.assertRaises(KeyError), transaction.atomic():
            jobs.create.enqueue(cents=1)
            jobs.create.using(connection=connection).enqueue(cents=2)
            raise KeyError
        assert app.runs() == []

    async def test_aenqueue(self):
        run_id = await jobs.create.aenqueue(cents=1)
        assert [run.id for run in await sync_to_async(app.runs)()] == [run_id]

    def test_simulated_handlers_share_the_tests_data(self):
        Order.objects.create(cents=0)
        with Simulation(app) as sim:
            jobs.create.enqueue_many([{"cents": 1}] * 10)
            sim.advance(1)
            jobs.acreate.enqueue(cents=2)
            sim.advance(1)
            self.assertEqual({run.state for run in sim.runs()}, {"succeeded"})
        assert sorted(Order.objects.values_list("cents", flat=True)) == [0, *[1] * 10, 2]
        assert app.runs() == []

    def test_a_simulated_complete_follows_its_transaction(self):
        with Simulation(app) as sim:
            jobs.in_thread.enqueue()
            sim.advance(1)
            [run] = sim.runs("in_thread")
        assert (run.state, run.attempt) == ("succeeded", 2)
        assert Order.objects.get().cents == 2


class RolledBack(Isolated, TestCase):
    pass


class Flushed(Isolated, TransactionTestCase):
    def test_a_child_process_uses_the_test_database(self):
        with Simulation(app) as sim:
            jobs.in_child.enqueue()
            sim.advance(120)
            [run] = sim.runs("in_child")
        if connection.vendor == "sqlite" and connection.is_in_memory_db():
            assert "no such table" in run.error
        else:
            assert (run.state, Order.objects.get().cents) == ("succeeded", 2)


class WithoutDatabase(SimpleTestCase):
    def test_enqueue_is_refused_as_a_query_would_be(self):
        with self.assertRaisesMessage(AssertionError, "not allowed"):
            jobs.create.enqueue(cents=1)
