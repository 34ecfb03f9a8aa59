"""A copy of the Django example, with the `probe` app installed beside it."""

from urllib.parse import urlsplit

from duly import App


def entry_for(url, **more):
    if url.startswith("sqlite:///"):
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.removeprefix("sqlite:///"), **more}
    parts = urlsplit(url)
    where = {"HOST": parts.hostname, "PORT": parts.port, "USER": parts.username, "NAME": parts.path[1:]}
    return {"ENGINE": "django.db.backends.postgresql", **where, **more}


class Project:
    def __init__(self, python, folder):
        self._python, self._folder = python, folder

    def configure(self, default, **settings):
        settings.setdefault("DATABASES", {})["default"] = default
        with open(self._folder / "project/settings.py", "a") as file:
            print("INSTALLED_APPS += ['probe']", file=file)
            file.writelines(f"{name} = {value!r}\n" for name, value in settings.items())

    def start(self, *arguments):
        return self._python("manage.py", *arguments)

    def manage(self, *arguments, status=0):
        program = self.start(*arguments)
        assert program.wait() == status
        return program.output

    def shell(self, code):
        setup = "from django.core.management import call_command; call_command('migrate', verbosity=0)\n"
        return self.manage("shell", "-v0", "-c", f"{setup}from probe.jobs import *\n{code}")


def observer(url):
    app = App("shop", database=url)
    app.job(name="observer")(lambda: None)  # An app with no jobs reads no database.
    return app
