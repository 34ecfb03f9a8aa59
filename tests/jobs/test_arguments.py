"""Arguments follow the handler's annotations."""

import enum
import functools
import sys
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from asyncpg.pgproto.pgproto import UUID as AsyncpgUUID
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, PositiveInt, PrivateAttr, SecretStr, computed_field, field_validator

from duly import App, ConfigError, Retry
from duly.runtime.calling.annotations import RETURN
from duly.runtime.calling.arguments import Arguments
from duly.runtime.calling.codec import codec_for
from duly.testing import Simulation
from tests.support.timing import START

if typing.TYPE_CHECKING:
    from duly import Tick

T = TypeVar("T")
ONE, PARIS = uuid4(), ZoneInfo("Europe/Paris")


class Colour(enum.Enum):
    RED = "red"


class Mode(enum.StrEnum):
    DRY = "dry"


@dataclass
class Line:
    price: Decimal
    weight: float = 1
    note: str = field(default="", compare=False)


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4, alias="orderId")
    lines: list[Line] = []
    extra: dict[str, Any] = {}

    @computed_field
    def total(self) -> Decimal:
        return sum(line.price for line in self.lines)


class RushOrder(Order):
    pass


@dataclass
class TaxedLine(Line):
    pass


class Page(BaseModel, Generic[T], strict=True, extra="allow"):
    items: tuple[T, ...]


class Account(BaseModel):
    token: SecretStr | None = None
    hidden: int = Field(default=0, exclude=True)
    _cursor: int = PrivateAttr(0)


class Doubling(BaseModel):
    number: int

    @field_validator("number")
    def double(cls, number):
        return number * 2


class Point(NamedTuple):
    x: int
    on: date


class Tree(TypedDict):
    children: "list[Tree]"


class NotForPydantic:
    pass


def with_cursor():
    account = Account()
    account._cursor = 5
    return account


def taking(annotation):
    def handler(value):
        pass

    handler.__annotations__["value"] = annotation
    return handler


def arrives(annotation, value):
    app, seen = App("test"), []
    job = app.job(retry=None)(functools.wraps(taking(annotation))(lambda value: seen.append(value)))
    with Simulation(app) as sim:
        job.enqueue(value=value)
        sim.advance(0)
        [run] = sim.runs()
    assert run.error is None
    return seen[0], run.kwargs["value"]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (UUID, ONE),
        (UUID | None, None),
        (NewType("CustomerId", UUID), ONE),
        (datetime, datetime(2027, 1, 1, 12, 0, 0, 1)),
        (datetime, datetime(2027, 1, 1, tzinfo=PARIS)),
        (timedelta, timedelta(days=-400, microseconds=1)),
        (Decimal, Decimal("0.10000000000000000000000000000001")),
        (Colour, Colour.RED),
        (Mode, Mode.DRY),
        (Literal[Mode.DRY], Mode.DRY),
        (Path, Path("a/b")),
        (bytes, b"text"),
        (tuple[int, str], (1, "a")),
        (frozenset[UUID], frozenset({ONE, uuid4()})),
        (dict[int, list[date]], {1: [date(2027, 1, 1)]}),
        (Iterable[UUID], [ONE]),
        (Point, Point(1, date(2027, 1, 1))),
        (Line, Line(Decimal("1.50"))),
        (Order, Order(lines=[Line(Decimal(2))], extra={"a": [1, None]})),
        (Line | Order, Order()),
        (Page[UUID], Page[UUID](items=(ONE,), more=1)),
        ("list[Order]", [Order()]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_arrives_as_it_was_sent_and_may_be_sent_in_its_json_form(annotation, value):
    arrived, form = arrives(annotation, value)
    assert (arrived, type(arrived)) == (value, type(value))
    assert arrives(annotation, form)[0] == value


def test_what_is_equal_and_as_good_is_accepted():
    assert arrives(UUID, AsyncpgUUID(str(ONE))) == (ONE, str(ONE))
    assert arrives(UUID, str(ONE).upper()) == (ONE, str(ONE))
    assert arrives(Page[int], Page(items=(1,)))[0] == Page[int](items=(1,))
    assert arrives(Order, {"orderId": str(ONE)})[0] == Order(orderId=ONE)
    assert arrives(Decimal, 5)[0] == Decimal(5)


def test_a_default_from_a_factory_is_made_once():
    arrived, form = arrives(Order, {})
    assert str(arrived.id) == form["id"]


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (UUID, "nonsense", "`value`: Input should be a valid UUID"),
        (UUID, None, "`value`: UUID input should be"),
        (UUID, object(), "`value` has no JSON form"),
        (datetime, 5, "`value`: Input should be a valid datetime"),
        (PositiveInt, 0, "`value`: Input should be greater than 0"),
        (Order, {"lines": [{}]}, r"`value.lines\[0\].price`: Field required"),
        (Order, Line(Decimal(1)), "`value` would .* sent as Line, and would arrive as Order"),
        (Order, Order().model_dump(), "`value` would .* send the whole argument in its JSON form"),
        (Order, RushOrder(), "`value` would .* sent as RushOrder, and would arrive as Order"),
        (Order, Order(lines=[TaxedLine(Decimal(1))]), r"`value.lines\[0\]` would .* sent as TaxedLine"),
        (Order, Order(extra={"id": ONE}), "`value.extra.id` would .* sent as UUID, and would arrive as str"),
        (Order, Order(extra={"mode": Mode.DRY}), "`value.extra.mode` would come back changed"),
        (Order, Order(extra={"a": {1: 2}}), "`value.extra.a` would come back changed"),
        (Line, Line(Decimal(1), note=ONE), "`value.note` would come back changed"),
        (Line, Line(Decimal(1), float("inf")), "JSON|`value.weight`"),
        (Account, Account(token="hunter2"), "`value.token` would .* a secret is masked"),
        (Account, {"token": "hunter2"}, "`value.token` would .* a secret is masked"),
        (Account, {"hidden": "hunter2"}, "`value.hidden`: Input should be a valid integer"),
        (Account, Account(hidden=1), "`value.hidden` would come back changed"),
        (Account, with_cursor(), "`value._cursor` would come back changed"),
        (Doubling, Doubling(number=1), "`value.number` would come back changed"),
        (datetime, datetime(2027, 10, 31, 2, 30, tzinfo=PARIS), "`value` would .* convert it to UTC"),
        (date, datetime(2027, 1, 1), "`value`"),
        (Line | TaxedLine, TaxedLine(Decimal(1)), "`value` would .* arrive as Line"),
        (list[UUID], (ONE,), "`value` would .* sent as tuple"),
        (bytes, b"\xff", "`value` has no JSON form"),
        (tuple[str], ("\ud800",), "`value`"),
        (tuple[str], ("x" * 2**20,), "limit of 1 MiB"),
        (str, ONE, "`value` would .* or annotate it with its type"),
        ("Missing", ONE, r"`value` would .* annotation cannot be used \(name 'Missing' is not defined\)"),
        (NotForPydantic, NotForPydantic(), "`value` would .* annotation cannot be used"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_does_not_fit_or_would_change_is_refused_and_the_field_is_named(annotation, value, message):
    with pytest.raises(ConfigError, match=message) as refused:
        arrives(annotation, value)
    assert "hunter2" not in str(refused.value)


def test_a_value_that_holds_itself_is_refused():
    order = Order()
    order.extra["again"] = order
    order.extra["list"] = endless = []
    endless.append(endless)
    for annotation, value in ((Order, order), (list[UUID], endless), (list, endless)):
        with pytest.raises(ConfigError, match="cannot be stored as JSON"):
            arrives(annotation, value)


@pytest.mark.parametrize(
    "annotation",
    [
        *(int, float, Any, T, Tree, "Missing", "1 / 0", NotForPydantic, Literal[1], NewType("Id", int)),
        *(list[int] | None, Sequence[int], Mapping[str, list[float]], Annotated[int, "cents"]),
    ],
    ids=str,
)
def test_with_a_plain_annotation_or_an_unusable_one_any_json_arrives_unchecked(annotation):
    assert arrives(annotation, "5") == ("5", "5")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_whatever_is_accepted_comes_back_equal(data):
    leaves = [UUID, datetime, date, timedelta, Decimal, float, str, bytes, Colour, Line]
    first, second = (data.draw(st.sampled_from(leaves)) for _ in range(2))
    annotation = data.draw(st.sampled_from([first | second, tuple[first, second], list[first | second]]))
    value, arguments = data.draw(st.from_type(annotation)), Arguments("job", taking(annotation))
    try:
        form = arguments.json_form({"value": value})
        arguments.to_text(form)
    except ConfigError:
        return
    back = arguments.load(form)["value"]
    assert back == value or arguments.json_form({"value": back}) == form == {"value": value}


def test_annotations_are_found_through_decorators_methods_and_partials():
    def logged(function):
        @functools.wraps(function)
        def wrapper(*arguments, **keywords):
            return function(*arguments, **keywords)

        return wrapper

    def handler(value: "UUID", tick: "Tick", other: UUID = None, **more: "date") -> "Line":  # noqa: RUF013
        pass

    class Billing:
        @logged
        def bill(self, value: "UUID", other: UUID | None = None, **more: date) -> Line:
            pass

        __call__ = bill

    sent = {"value": ONE, "other": None, "day": date(2027, 1, 1)}
    for function in (logged(handler), functools.partial(logged(handler)), Billing().bill, Billing()):
        arguments = Arguments("job", function)
        assert arguments.load(arguments.json_form(sent)) == sent
        assert codec_for(function, RETURN).load({"price": "1"}) == Line(Decimal(1))


def test_declared_arguments_and_stored_schedules_follow_annotations_too():
    app, seen = App("test"), []

    @app.job(kwargs={"within": timedelta(days=1)})
    def report(customer: UUID, within: timedelta):
        seen.append((customer, within))

    with Simulation(app, START) as sim:
        report.schedule("one", "@daily", customer=ONE)
        sim.advance(timedelta(days=1))
        assert app.get_schedule("report/one").kwargs == {"customer": str(ONE), "within": "P1D"}
    assert seen == [(ONE, timedelta(days=1))]


def test_a_tasks_arguments_are_passed_as_they_are():
    app, seen = App("test"), []
    app.local("@yearly", at_start=True, kwargs={"value": "text"})(
        functools.wraps(taking(UUID))(lambda value: seen.append(value))
    )
    with Simulation(app):
        assert seen == ["text"]


def test_stored_arguments_that_no_longer_fit_fail_the_attempt(cluster):
    old, new = App("test"), App("test")
    new.job(name="job", retry=Retry(attempts=2))(taking(Order))
    cluster.attach(old).job(name="job")(lambda value: None).enqueue(value={"lines": [{"price": "free"}]})
    cluster.start(new)
    [run] = new.runs()
    assert run.state == "queued"
    assert "do not fit `job`: `value.lines[0].price`: Input should be a valid decimal" in run.error


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the `type` statement is newer")
def test_aliases_of_the_type_statement():
    names = {"UUID": UUID}
    exec("type Json = int | list[Json]; type Many[T] = list[T]; type Ids = Many[UUID]", names)
    assert arrives(names["Json"], "5") == arrives(names["Many"][int], "5") == ("5", "5")
    assert arrives(names["Ids"], [ONE]) == ([ONE], [str(ONE)])


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_a_name_that_is_only_imported_for_a_type_checker_needs_no_quotes():
    def handler(value: UUID, tick: Tick):
        pass

    App("test").job(handler)
    assert Arguments("job", handler).load({"value": str(ONE)}) == {"value": ONE}


def test_pydantic_is_imported_only_where_a_handler_needs_it(programs):
    output = programs.run("""
        from __future__ import annotations
        import sys, uuid
        from dataclasses import dataclass
        from duly import App, Tick
        from duly.testing import Simulation

        app = App("test")

        @app.job
        def plain(tick: Tick, words: list[str], size: int | None = None): ...

        @app.job(process=True, kwargs={"size": {"bytes": 1}})
        def typed(order: Order, size: Size):
            print("child got", order.id.int, size)

        @dataclass
        class Order:
            id: uuid.UUID

        @dataclass
        class Size:
            bytes: int

        if __name__ == "__main__":
            with Simulation(app) as sim:
                plain.enqueue(words=["a"], size=1)
                sim.advance(0)
                print("imported:", "pydantic" in sys.modules)
                typed.enqueue(order=Order(uuid.UUID(int=7)))
                sim.advance(100)
    """)
    assert output.splitlines() == ["imported: False", "child got 7 Size(bytes=1)"]


def test_a_set_is_stored_in_the_same_order_by_every_process(sqlite_url):
    @App("test", database=sqlite_url).job
    def tag(tags: dict[str, list[set[str]]]): ...

    tag.enqueue(tags={"b": [set("qwertyuiop")], "a": []})
    assert tag.runs()[0].kwargs == {"tags": {"b": [sorted("qwertyuiop")], "a": []}}
