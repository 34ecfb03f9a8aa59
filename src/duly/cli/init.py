"""Being a container's first process, which inherits every orphan and must collect it."""

import os
import signal

_RELAYED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_SI_KERNEL = 0x80


def fork_under_init() -> None:
    """Returns in a child. The parent relays signals to it, collects orphans, and ends as the child does.

    One process could not do both: collecting any child would take exit statuses from `subprocess`.
    """
    awaited = {signal.SIGCHLD, *_RELAYED}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if (child := os.fork()) == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    while True:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo == signal.SIGCHLD:
            _collect(child)
        elif received.si_code != _SI_KERNEL:  # A terminal's Ctrl-C has reached the child already.
            os.kill(child, received.si_signo)


def _collect(child: int) -> None:
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            status = os.waitstatus_to_exitcode(ended[1])
            os._exit(status if status >= 0 else 128 - status)
