"""`keep_result=True`: a handler's return value is stored as its arguments are."""

from collections.abc import Awaitable

from duly.errors import GiveUp
from duly.runtime.calling import judging
from duly.runtime.calling.arguments import Arguments
from duly.runtime.calling.codec import Misfit
from duly.runtime.calling.notes import Notes


def keep(value: object, arguments: Arguments, notes: Notes) -> Awaitable[object] | None:
    """`value` is what the call gave. If it has to be awaited, so has what this gives."""
    if (rest := judging.rest_of(value)) is not None:
        return _keep_when_done(rest, arguments, notes)
    _keep(value, arguments, notes)
    return None


async def _keep_when_done(rest: Awaitable[object], arguments: Arguments, notes: Notes) -> None:
    _keep(await judging.finish(await rest), arguments, notes)


def _keep(value: object, arguments: Arguments, notes: Notes) -> None:
    try:
        notes.result = arguments.dump_result(value)
    except (Misfit, RecursionError) as error:
        raise GiveUp(f"the handler has done its work, but its result cannot be kept: {error}") from None
