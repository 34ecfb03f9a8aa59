"""duly accepts a line when Debian's `crontab -n` does, which only checks a file and installs nothing."""

import random
import subprocess
from collections import Counter

from duly.crontab import CrontabError
from tests.support.servers import find_program

FIELDS = [
    (0, 59, []),
    (0, 23, []),
    (1, 31, []),
    (1, 12, ["jan", "Feb", "DEC"]),
    (0, 7, ["sun", "Fri", "SAT"]),
]


def field(rng, low, high, names):
    def value():
        if rng.random() < 0.02:
            return rng.choice([str(high + 1), "99", "x"])
        return rng.choice([str(rng.randint(low, high)), f"{rng.randint(low, high):02}", str(high), *names])

    def item():
        step = rng.choice(["", "", f"/{rng.randint(0, 2 * high)}"])
        return rng.choice(["*" + step, value(), f"{value()}-{value()}{step}"])

    return ",".join(item() for _ in range(rng.choice([1, 1, 2])))


def test_the_same_lines_are_accepted(load):
    program, rng, verdicts = find_program("crontab"), random.Random(16), Counter()
    for _ in range(300):
        line = rng.choice([" ", "\t", "  "]).join([*(field(rng, *unit) for unit in FIELDS), "/bin/true\n"])
        try:
            is_accepted = bool(load(line).entries)
        except CrontabError:
            is_accepted = False
        checked = subprocess.run([program, "-n", "crontab"], capture_output=True)
        assert is_accepted == (checked.returncode == 0), line
        verdicts[is_accepted] += 1
    assert min(verdicts[True], verdicts[False]) > 30
