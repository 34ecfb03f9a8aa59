"""Faults between an app on the virtual clock and its real database."""

from contextlib import contextmanager
from functools import partial

from duly.errors import DatabaseUnavailable


class Link:
    """Stands between a running app's own services and the database. The test's calls still get through."""

    def __init__(self, app):
        worker = app._life.scheduler._worker
        for database in (worker._database, worker._context.lease.database):
            database.transact = partial(self._transact, database.transact)
        self.down = False
        self.lose_reply_to = None  # the name of an operation of `Transaction`

    def _transact(self, transact, work, *arguments):
        if self.down:
            raise DatabaseUnavailable("the link is down")
        done = []

        def watched(tx):
            if self.lose_reply_to:
                operation = getattr(tx, self.lose_reply_to)

                def noted(*arguments, **keywords):
                    done.append(any(isinstance(argument, list) and argument for argument in arguments))
                    return operation(*arguments, **keywords)

                setattr(tx, self.lose_reply_to, noted)
            return work(tx)

        reply = transact(watched, *arguments)
        if any(done):
            self.lose_reply_to = None
            raise DatabaseUnavailable("the reply was lost")
        return reply


@contextmanager
def cut_off(*links):
    for link in links:
        link.down = True
    yield
    for link in links:
        link.down = False
