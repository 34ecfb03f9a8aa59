"""Real processes and real faults. For the long run: `python -m tests.chaos.harness sqlite|postgres`."""

import json
import math
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import count, cycle, islice
from pathlib import Path
from threading import Thread

import psutil

from tests.chaos.audit import Liveness, audit, audit_pipeline, calls_from
from tests.chaos.proxy import Proxy
from tests.chaos.worker import LEASE, build
from tests.support.databases import connect, sql
from tests.support.servers import PostgresServer, wait_until

WORKERS = 3


@dataclass
class Freeze:
    pid: int
    at: float

    def covers(self, call):
        return call.pid == self.pid and call.began <= self.at + 0.5 and self.at <= (call.ended or self.at)


class Chaos(ExitStack):
    def __init__(self, kind, folder, seed=1, sabotage=None):
        super().__init__()
        self.random = random.Random(seed)
        self.sabotage = sabotage
        self.workers, self.readers, self.reports, self.freezes, self.complaints = [], [], [], [], []
        self.log = self.enter_context(open(Path(folder, "workers.log"), "wb"))  # noqa: SIM115
        self.server = self.proxy = None
        self.url = self.wired_url = f"sqlite:///{folder}/chaos.db"
        if kind == "postgres":
            self.server = self.enter_context(PostgresServer())
            self.proxy = self.enter_context(closing(Proxy(self.server.port)))
            self.url = self.server.create_database()
            self.wired_url = self.url.replace(f":{self.server.port}/", f":{self.proxy.port}/")
        self.callback(lambda: [self.end(worker, signal.SIGKILL) for worker in self.workers[:]])

    def spawn(self, release=1, clock_error=0):
        settings = {
            "url": self.url,
            "wired_url": self.wired_url,
            "release": release,
            "clock_error": clock_error,
        }
        command = [
            sys.executable,
            "-m",
            "tests.chaos.worker",
            json.dumps(settings | {"sabotage": self.sabotage}),
        ]
        # Pipes, so that a full disk does not silence the witnesses.
        worker = psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=Path(__file__).parents[2]
        )
        for stream, take in ((worker.stdout, self.reports.append), (worker.stderr, self.log.write)):
            self.readers.append(Thread(target=_drain, args=(stream, take), daemon=True))
            self.readers[-1].start()
        self.workers.append(worker)
        return worker

    def joined(self, *workers):
        def all_there():
            with suppress(Exception):  # The tables may not be there yet.
                return {worker.pid for worker in workers} <= {
                    pid for (pid,) in sql(self.url, "SELECT pid FROM duly_processes")
                }

        wait_until(all_there, 60, 0.1)

    def end(self, worker, number):
        if worker.poll() is not None:
            self.complaints.append(f"died: a worker ended by itself, with status {worker.returncode}")
        else:
            worker.send_signal(number)
            if worker.wait(60) != 0 and number == signal.SIGTERM:
                self.complaints.append(f"died: a worker answered SIGTERM with status {worker.returncode}")
        self.workers.remove(worker)

    def replace(self, number, **settings):
        self.end(self.random.choice(self.workers), number)
        self.joined(self.spawn(**settings))

    def kill(self):
        self.replace(signal.SIGKILL)

    def terminate(self):
        self.replace(signal.SIGTERM)

    def wrong_clock(self):
        self.replace(signal.SIGTERM, clock_error=self.random.choice([-3600, 3600]))

    def freeze(self):
        worker = self.random.choice(self.workers)
        self.freezes.append(Freeze(worker.pid, time.monotonic()))
        worker.suspend()
        time.sleep(LEASE * 1.75)
        worker.resume()

    def all_down(self):
        for worker in self.workers[:]:
            self.end(worker, signal.SIGKILL)
        time.sleep(1)
        self.joined(*(self.spawn() for _ in range(WORKERS)))

    def deploy_and_roll_back(self):
        for release in (2, 1):
            for worker in self.workers[:]:
                self.joined(self.spawn(release))
                self.end(worker, signal.SIGTERM)

    def lose_commit_replies(self):
        if self.proxy:
            self.proxy.commits_to_lose = 10
        for worker in self.workers:
            worker.send_signal(signal.SIGUSR1)

    def fill_disk(self):
        """No file may be written past its first byte, which fails writes as a full disk does."""
        victims = self.workers
        if self.server:
            victims = [postmaster := psutil.Process(self.server.process.pid), *postmaster.children()]
        self.limit_file_size(victims, 1)
        time.sleep(LEASE * 1.5)
        self.crash_server() if self.server else self.limit_file_size(victims, "unlimited")

    def limit_file_size(self, processes, size):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                command = ["prlimit", f"--pid={process.pid}", f"--fsize={size}:"]
                uid, gid = process.uids().real, process.gids().real
                subprocess.run(command, user=uid, group=gid, cwd="/", stderr=subprocess.DEVNULL)

    def hold_lock(self):
        with closing(connect(self.url)) as connection:
            connection.execute("LOCK duly.duly_runs" if self.server else "BEGIN EXCLUSIVE")
            time.sleep(LEASE * 1.5)

    def leave_transaction_open(self):
        """A user's own, which has changed a schedule and enqueued a run."""
        with closing(connect(self.url)) as connection:
            self.client.light.using(connection=connection).schedule(0, "@daily")
            self.client.ledger.using(connection=connection, unique="open").enqueue()
            time.sleep(LEASE * 1.5)

    def crash_loop(self):
        """No process lives for as long as a lease."""
        for _ in range(3):
            for worker in self.workers[:]:
                self.end(worker, signal.SIGKILL)
            self.joined(self.spawn())
            time.sleep(LEASE / 4)
        self.joined(*(self.spawn() for _ in range(WORKERS - 1)))

    def poison(self):
        """A run kills each process that starts it, until it has no attempts left."""

        def has_failed():
            for worker in self.workers[:]:
                if worker.poll() == -signal.SIGKILL:
                    self.workers.remove(worker)
                    self.spawn()
            return self.client.app.get_run(run_id).state == "failed"

        run_id = self.client.poison.enqueue()
        wait_until(has_failed, 120, 0.1)
        self.joined(*self.workers)

    def silence_connections(self):
        self.proxy.silence_connections()
        time.sleep(LEASE * 1.5)

    def change_isolation(self):
        level = self.random.choice(["repeatable read", "serializable"])
        name = self.url.rpartition("/")[2]
        self.server.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")
        self.proxy.drop_connections()

    def crash_server(self):
        self.server.crash()
        self.server.start()

    def drop_connections(self):
        self.proxy.drop_connections()

    def faults(self):
        found = [self.kill, self.terminate, self.freeze, self.all_down]
        found += [self.deploy_and_roll_back, self.lose_commit_replies, self.fill_disk, self.hold_lock]
        found += [self.leave_transaction_open, self.crash_loop, self.poison]
        if self.server:
            found += [
                self.crash_server,
                self.drop_connections,
                self.silence_connections,
                self.change_isolation,
            ]
            found += [self.wrong_clock]  # SQLite's processes share one machine, and so one clock.
        return found

    def run(self, schedules, faults=None, runs=0):
        """Gives the broken promises, and figures. By default each kind of fault strikes once."""
        sql(self.url, "CREATE TABLE ledger (key TEXT)")
        self.joined(*(self.spawn() for _ in range(8 if faults != 0 else WORKERS)))
        for worker in self.workers[WORKERS:]:
            self.end(worker, signal.SIGTERM)
        client, names = build(self.url), []
        self.client, liveness = client, Liveness(client.app)
        self.callback(client.app.disconnect)
        tenth = schedules // 10
        shares = {
            client.light: schedules - tenth,
            client.ledger: tenth,
            client.hurried: 2 if self.server else 0,
        }
        for job, number in shares.items():
            job.schedule_many((index, "* * * * * *", None) for index in range(number))
            names += [f"{job.name}/{index}" for index in range(number)]
        first = int(time.time()) + 1

        plan = list(islice(cycle(self.faults()), len(self.faults()) if faults is None else faults))
        self.random.shuffle(plan)
        debounced, versions = client.reindex.using(debounce="index", delay=0.2), count()
        for fault in plan:
            time.sleep(self.random.uniform(0.2, 1))
            client.ledger.enqueue()
            debounced.enqueue_many({"version": next(versions)} for _ in range(3))
            self.log.write(f"--- {fault.__name__}\n".encode())
            fault()
            liveness.look()
        debounced.enqueue(version=(last_version := next(versions)))
        time.sleep(max(0, first + max(3, runs / schedules) - time.time()))
        last = math.ceil(time.time())
        behind = f"""SELECT 1 FROM duly_schedules WHERE spec = '* * * * * *' AND cursor_at < {last}
                     UNION ALL SELECT 1 FROM duly_runs WHERE state <> 'succeeded' AND tick_at <= {last}
                     AND job <> 'poison'"""
        with suppress(AssertionError):  # The audit says what is missing.
            wait_until(lambda: liveness.look() or not sql(self.url, behind), 2 if self.sabotage else 120, 0.5)
        for worker in self.workers[:]:
            self.end(worker, signal.SIGTERM)
        for reader in self.readers:
            reader.join()

        calls = calls_from(map(json.loads, self.reports))
        problems = [
            *self.complaints,
            *liveness.problems,
            *audit(self.url, calls, names, first, last, self.freezes),
            *audit_pipeline(self.url, calls, first, last, self.freezes, last_version),
        ]
        [(enqueued, taken_over)] = sql(
            self.url, "SELECT COUNT(*), COUNT(CASE WHEN log LIKE '%its lease%' THEN 1 END) FROM duly_runs"
        )
        return problems, {
            "seconds": last - first,
            "runs": enqueued,
            "calls": len(calls),
            "runs taken over": taken_over,
            "ledger rows": sql(self.url, "SELECT COUNT(*) FROM ledger")[0][0],
            "faults": dict(Counter(fault.__name__ for fault in plan)),
        }


def _drain(stream, take):
    with stream:
        for line in stream:
            take(line)


if __name__ == "__main__":
    folder = tempfile.mkdtemp(prefix="duly-chaos-")
    with Chaos(sys.argv[1], folder) as chaos:
        problems, figures = chaos.run(schedules=170, faults=200, runs=100_000)
    print(json.dumps(figures, indent=1), *problems[:50], f"The workers' log is in {folder}", sep="\n")
    sys.exit(bool(problems))
