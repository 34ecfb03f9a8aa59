"""Showing an error from the user's code without the frames that led to it."""

import asyncio
import contextlib
import os
import sysconfig
import traceback

import click

import duly

_MACHINERY = (
    "<frozen ",
    contextlib.__file__,
    os.path.join(sysconfig.get_path("stdlib"), "importlib", ""),
    *(os.path.join(package.__path__[0], "") for package in (duly, asyncio, click)),
)


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame)]


def users_traceback(error: BaseException) -> str | None:
    """None if the user's code had no part in it."""
    if not users_frames(error) and not isinstance(error, SyntaxError):
        return None
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        link.stack[:] = filter(_is_users, link.stack)
        link = link.__cause__ or link.__context__
    return "".join(report.format()).rstrip()


def _is_users(frame: traceback.FrameSummary) -> bool:
    return not frame.filename.startswith(_MACHINERY)
