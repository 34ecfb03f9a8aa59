"""Throwaway servers, started from the machine's own programs."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path
from uuid import uuid4

import psutil
import psycopg


class Missing(Exception):
    """A program that a test needs is not installed."""


def find_program(name, *also_in):
    places = [os.environ["PATH"], "/usr/sbin", *also_in]
    if found := shutil.which(name, path=os.pathsep.join(places)):
        return found
    raise Missing(f"`{name}` is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=30, every=0.02):
    """For real processes only; timing is tested on the virtual clock. Gives the condition's value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(every)
    return value


def answers(url):
    try:
        psycopg.connect(url, connect_timeout=2).close()
    except psycopg.OperationalError:
        return False
    return True


# Both servers refuse to run as root.
_OWNER = {"user": "nobody"} if os.geteuid() == 0 else {}


def _private_folder():
    folder = Path(tempfile.mkdtemp(prefix="duly-test-"))
    if _OWNER:
        shutil.chown(folder, **_OWNER)
    return folder


class PostgresServer:
    def __init__(self, **settings):
        versions = sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)
        initdb = find_program("initdb", *versions)
        self._program = Path(initdb).resolve().with_name("postgres")
        self.folder = _private_folder()
        self.port = free_port()
        self._settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": self.folder,
            "max_connections": 200,
        } | settings
        options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"]
        subprocess.run(
            [initdb, *options, self.folder / "data"], check=True, capture_output=True, cwd="/", **_OWNER
        )

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def start(self):
        options = [f"--{key}={value}" for key, value in self._settings.items()]
        with open(self.folder / "log", "a") as log:
            command = [self._program, "-D", self.folder / "data", *options]
            self.process = subprocess.Popen(command, stderr=log, cwd="/", start_new_session=True, **_OWNER)
        wait_until(lambda: answers(self.url()))

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def crash(self):
        """Kill every one of its processes, so that the next start recovers from the log."""
        postmaster = psutil.Process(self.process.pid)
        postmaster.suspend()
        family = [*postmaster.children(), postmaster]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()
        wait_until(lambda: not any(is_alive(member.pid) for member in family))

    def execute(self, sql):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    def create_database(self):
        """Gives the URL of a new, empty database."""
        name = f"test_{uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def pgbouncer(server):
    """PgBouncer in transaction mode. Gives a function from a direct URL to the pooled one."""
    program, folder, port = find_program("pgbouncer"), _private_folder(), free_port()
    (folder / "users").write_text('"postgres" ""\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {folder}/users\npool_mode = transaction\nserver_round_robin = 1\n"
    )
    process = subprocess.Popen([program, "-q", folder / "pgbouncer.ini"], cwd="/", **_OWNER)

    def pooled(url):
        return url.replace(f":{server.port}/", f":{port}/")

    try:
        wait_until(lambda: answers(pooled(server.url())))
        yield pooled
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)


def ended(app, run_id):
    """The run, once a real worker has finished with it."""
    return wait_until(lambda: (run := app.get_run(run_id)).state not in ("queued", "running") and run)
