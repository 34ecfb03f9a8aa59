"""Finding the app in a Python file or module."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import click

from duly.app import App
from duly.cli.tracebacks import users_frames, users_traceback
from duly.cron import CronError
from duly.errors import ConfigError, did_you_mean


def split_app(text: str) -> tuple[str, str]:
    source, colon, attribute = text.rpartition(":")
    is_attribute = attribute.removesuffix("()").replace(".", "_").isidentifier() and not text.endswith(".py")
    return (source, attribute) if colon and is_attribute else (text, "")


def is_bound_in(text: str, app: App) -> bool:
    """Whether the module that `text` names has, so far, bound the name that it gives to this app."""
    source, attribute = split_app(text)
    path = os.path.abspath(source)
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        if names.get("__name__") == source or names.get("__file__") == path:
            apps = [value for value in names.values() if issubclass(type(value), App)]
            return names.get(attribute) is app if attribute else apps[:1] == [app]
    return False


def import_app(text: str) -> App:
    """`text` is a `.py` file or a module, with `:attribute` unless it holds just one app."""
    source, attribute = split_app(text)
    sys.path.insert(0, os.getcwd())
    with _users_errors(source), App.importing():
        if source.endswith(".py") and os.path.isfile(source):
            module = _import_file(Path(source).absolute())
        elif all(part.isidentifier() for part in source.split(".")) and not source.endswith(".py"):
            module = import_module(source)
        else:
            raise _not_found(source)
        found = _attribute(module, source, attribute) if attribute else _only_app(module, source)
        if isinstance(found, App):
            return found
        if not _is_celery(found):
            hint = "; to call it, add `()`" if type(found).__name__ == "function" else ""
            raise ConfigError(f"`{text}` is a {type(found).__name__}, not a duly App or a Celery app{hint}")
        from duly.contrib.celery import from_celery

        return from_celery(found)


@contextmanager
def _users_errors(source: str) -> Iterator[None]:
    try:
        yield
    except (CronError, ConfigError) as error:
        if not (frames := users_frames(error)):
            raise
        raise ConfigError(f"{os.path.relpath(frames[-1].filename)}:{frames[-1].lineno}: {error}") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise _not_found(source) from None
        if not (text := users_traceback(error)):
            raise ConfigError(f"`{source}` cannot be imported: {error}") from None
        click.echo(text, err=True)
        raise click.exceptions.Exit(2) from None


def _not_found(source: str) -> ConfigError:
    folder, neighbours = os.path.dirname(source), []
    with suppress(OSError, ValueError):
        neighbours = [os.path.join(folder, name) for name in os.listdir(folder or ".")]
    return ConfigError(f"no file or module is named `{source}`{did_you_mean(source, neighbours)}")


def _import_file(path: Path) -> ModuleType:
    """Under the name that the rest of the user's code would import it by, so that it is loaded once."""
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    name = ".".join(parts)
    if _leads_to(name, path):
        return import_module(name)
    # Its name is taken, as `queue.py`'s is, or cannot be imported, as `jobs.v2.py`'s cannot.
    spec = spec_from_file_location("duly_app_" + name.replace(".", "_"), path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _leads_to(name: str, path: Path) -> bool:
    try:
        spec = find_spec(name)
        return bool(spec and spec.origin and path.samefile(spec.origin))
    except (ModuleNotFoundError, FileNotFoundError, ValueError):
        return False


def _attribute(module: ModuleType, source: str, attribute: str) -> object:
    try:
        found = reduce(getattr, attribute.removesuffix("()").split("."), module)
    except AttributeError:
        raise ConfigError(f"`{source}` has no `{attribute}`{did_you_mean(attribute, vars(module))}") from None
    return found() if attribute.endswith("()") and callable(found) else found


def _only_app(module: ModuleType, source: str) -> object:
    # By type, since `isinstance` would wake lazy proxies such as Django's settings.
    values = vars(module)
    names = [name for name, value in values.items() if issubclass(type(value), App)]
    names = names or [name for name, value in values.items() if _is_celery(value)]
    if not names:
        raise ConfigError(f'`{source}` has no app; make one at its top level with `app = duly.App("name")`')
    if len({id(values[name]) for name in names}) > 1:
        choices = " or ".join(f"`{source}:{name}`" for name in names)
        raise ConfigError(f"`{source}` has several apps; choose {choices}")
    return values[names[0]]


def _is_celery(value: object) -> bool:
    celery = sys.modules.get("celery.app.base")
    return celery is not None and issubclass(type(value), celery.Celery)
