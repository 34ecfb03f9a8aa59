"""What the benchmarks share: fresh processes, and rows of results."""

import asyncio
import inspect
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parent.parent


def launch(function: Callable, **arguments: object) -> subprocess.Popen:
    """Call a function of a benchmark in a fresh interpreter, so that trials share no memory or threads."""
    module = f"benchmarks.{Path(inspect.getfile(function)).stem}"
    command = [sys.executable, "-m", "benchmarks.harness", module, function.__name__, json.dumps(arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT)


def outcome(process: subprocess.Popen) -> dict:
    output = process.communicate()[0]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return json.loads(output)


def trial(function: Callable, **arguments: object) -> dict:
    return outcome(launch(function, **arguments))


def medians(contestants: dict[str, Callable[[], dict]], rounds: int = 3) -> dict[str, dict[str, float]]:
    """For each figure, each contestant's median. They take turns, so a busy spell hits them alike."""
    seen: dict[str, dict[str, list[float]]] = {}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            for figure, value in contestant().items():
                seen.setdefault(figure, {}).setdefault(name, []).append(value)
    return {
        figure: {name: percentile(values, 50) for name, values in by_name.items()}
        for figure, by_name in seen.items()
    }


def percentile(values: Iterable[float], rank: float) -> float:
    ordered = sorted(values)
    return ordered[min(int(len(ordered) * rank / 100), len(ordered) - 1)]


def peak_megabytes() -> float:
    # Not getrusage, whose peak is inherited from the parent.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


async def idle_cpu(seconds: float) -> float:
    """Milliseconds of CPU a minute."""
    before = time.process_time()
    await asyncio.sleep(seconds)
    return (time.process_time() - before) * 60_000 / seconds


def row(
    work: str,
    unit: str,
    values: dict[str, float] | float,
    target: float | None = None,
    *,
    most: float | None = None,
    least: float | None = None,
    shown: bool = True,
) -> dict:
    """`target` is the ratio to the best peer, and `most` and `least` are bounds on duly's own figure.

    A row that is not `shown` is only printed: it helps us to tune duly, but nobody would choose by it.
    """
    peers = dict(values) if isinstance(values, dict) else {"duly": values}
    return {
        "work": work,
        "unit": unit,
        "duly": peers.pop("duly"),
        "peers": peers,
        "higher_is_better": unit.endswith("/s"),
        "target": target,
        "most": most,
        "least": least,
        "shown": shown,
    }


if __name__ == "__main__":
    answer = getattr(import_module(sys.argv[1]), sys.argv[2])(**json.loads(sys.argv[3]))
    print(json.dumps(asyncio.run(answer) if inspect.iscoroutine(answer) else answer))
