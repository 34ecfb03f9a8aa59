"""Ends the commands if duly is killed. Their runs are then taken over, and must not overlap the next."""

import subprocess
from contextlib import suppress

# The shortest time for which a killed process's lease lasts is twice this.
_LONGEST_WAIT = 10

# It keeps a list of process groups until its input ends, as that does when duly dies. It is a shell script
# with no mention of duly, so that `pkill python` and `pkill -f duly` do not kill it too.
_SCRIPT = """
trap '' HUP INT TERM
groups=' '
while read -r change group; do
    case $change in
        add) groups="$groups$group " ;;
        remove) groups="${groups%% $group *} ${groups#* $group }" ;;
    esac
done
[ "$groups" = ' ' ] && exit
for group in $groups; do kill -s TERM -- "-$group"; done
sleep "$1"
for group in $groups; do kill -s KILL -- "-$group"; done
"""


class Guard:
    """The process groups of the commands, known both here and to a small process that outlives this one."""

    def __init__(self, kill_after: float) -> None:
        self._kill_after = min(kill_after, _LONGEST_WAIT)
        self._process: subprocess.Popen[bytes] | None = None
        self.groups: set[int] = set()

    def start(self) -> None:
        """Before each command. It also replaces a guard that somebody has killed."""
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "command-guard", f"{self._kill_after:f}"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
            for group in self.groups:
                self._tell("add", group)

    def add(self, group: int) -> None:
        if group not in self.groups:
            self.groups.add(group)
            self._tell("add", group)

    def remove(self, group: int) -> None:
        if group in self.groups:
            self.groups.remove(group)
            self._tell("remove", group)

    def _tell(self, change: str, group: int) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(f"{change} {group}\n".encode())

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with process:
                process.kill()
