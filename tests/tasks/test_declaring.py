from datetime import timedelta

import pytest

from duly import App, ConfigError, CronError, Retry


def plain(tick, size=1):
    return size


async def coroutine():
    pass


def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (plain, {"overlap": "queue"}, "`overlap` must be one of 'skip', 'wait', 'allow'"),
        (plain, {"tz": "Asia/Tokyo"}, "`tz` belongs to the schedule"),
        (lambda t: None, {}, "only a parameter named `tick`"),
        (plain, {"missed": None}, "`missed` must be one of"),
        (plain, {"jiter": 1}, "did you mean `jitter`"),
        (plain, {"jitter": -1}, "`jitter` must be zero or more"),
        (plain, {"jitter": float("nan")}, "`jitter` must be zero or more"),
        (plain, {"max_delay": "5m"}, "seconds or a timedelta"),
        (plain, {"retry": 3}, r"Retry\(attempts=3\)"),
        (plain, {"timeout": 5}, "add `process=True`"),
        (coroutine, {"timeout": timedelta(0)}, "more than zero"),
        (coroutine, {"process": True}, "is for `def` handlers"),
        (lambda: None, {"process": True}, "top level of a module"),
        (plain, {"queue": "mail"}, "option of jobs only"),
        (plain, {"name": ""}, "not empty"),
        (plain, {"name": "a\nb"}, "cannot be printed"),
        (plain, {"kwargs": {"sise": 2}}, "did you mean `size`"),
        (plain, {"kwargs": {"tick": 2}}, "passed to `plain` by duly"),
        (lambda region: None, {}, "needs a value for `region`"),
        (lambda resources: None, {}, "no `lifespan`"),
        (generator, {}, "is a generator"),
    ],
)
def test_a_bad_task_is_refused_when_declared(function, options, message):
    app = App("test")
    with pytest.raises(ConfigError, match=message):
        app.local("@daily", **options)(function)
    assert app.declarations() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at_start": True}, "option of tasks only"),
        ({"limit": 0}, "`limit` must be a whole number from 1"),
        ({"priority": 1.5}, "`priority` must be a whole number"),
        ({"name": "a/b"}, "kept for the names of stored schedules"),
        ({"kwargs": {"size": {1}}}, "cannot be stored as JSON"),
    ],
)
def test_a_bad_job_is_refused_when_declared(options, message):
    with pytest.raises(ConfigError, match=message):
        App("test").job(**options)(plain)


@pytest.mark.parametrize(
    "options",
    [{"concurrency": -1}, {"lease": 0}, {"queues": "mail"}, {"queues": []}, {"grace": "8"}, {"database": ""}],
)
def test_bad_app_options_are_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        App("test", **options)


@pytest.mark.parametrize("options", [{"attempts": 0}, {"delay": -1}, {"factor": 0.5}, {"cap": None}])
def test_bad_retry_options_are_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Retry(**options)


def test_a_bad_or_forgotten_schedule_is_refused():
    with pytest.raises(CronError, match="hour `25`"):
        App("test").local("0 25 * * *")
    with pytest.raises(ConfigError, match="needs a schedule"):
        App("test").local(plain)


def test_a_name_is_used_once_but_a_function_may_have_several():
    app = App("test")
    task, job = app.local("@daily")(plain), app.job(name="big", kwargs={"size": 9})(plain)
    assert (task(None), job(None, size=2)) == (1, 2)
    with pytest.raises(ConfigError, match="`plain` is used twice"):
        app.job(plain)
