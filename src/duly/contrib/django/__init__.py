"""duly inside a Django project. Add this package to INSTALLED_APPS, and import `app` in each `jobs.py`."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if find_spec("django") is None:
    raise ModuleNotFoundError("duly.contrib.django needs Django: pip install django", name="django")

from duly.contrib.django.host import DjangoHost

__all__ = ["DjangoHost", "app"]

if TYPE_CHECKING:
    from duly.contrib.django.project import app
else:

    def __getattr__(name):
        """`app` is made from the settings, which may not be configured when this package is imported."""
        if name != "app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from duly.contrib.django.project import app

        return app
