"""What text means, and what is said about text that means nothing."""

import copy
import pickle
import subprocess
import sys
from datetime import UTC, datetime
from random import Random

import pytest

from duly import Cron, CronError, Schedule
from duly.cron.notes import surprises
from tests.cron.samples import event, expression

NOW = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("0 22-4/3 * * *", "0 1,4,22 * * *"),
        ("50/4 * * * *", "50,54,58 * * * *"),
        ("*/60 * * * *", "0 * * * *"),
        ("0 0 30-2 nov-February *", "0 0 1,2,30,31 1,2,11,12 *"),
        ("0 0 * * FRI-MON/2", "0 0 * * 0,5"),
        ("0 0 * * 7/2", "0 0 * * 0"),
        ("0 0 * * 1/2", "0 0 * * 1,3,5"),
        ("0 0 * * 1-7/2", "0 0 * * 0,1,3,5"),
        ("0 0 * * 0-7", "0 0 * * *"),
        ("0 0 ? * saturdayl,7#1", "0 0 * * 0#1,6L"),
        ("0 0 l-0 * ?", "0 0 L * *"),
        ("0 0 1-31 * MON", "0 0 * * *"),
        ("0 0 6 * * *", "00 06 * * *"),
        ("@YEARLY", "0 0 1 1 *"),
        ("@annually", "0 0 1 1 *"),
        ("@monthly", "0 0 1 * *"),
        ("@weekly", "0 0 * * 0"),
        ("@daily", "0 0 * * *"),
        ("@midnight", "0 0 * * *"),
        ("@hourly", "0 * * * *"),
        (' "0\t6\u00a0*  * *"\r\n', "0 6 * * *"),
        ("'0 6 * * *'", "0 6 * * *"),
        ("quartz: 0 0 6 ? * 2-6 *", "0 6 * * MON-FRI"),
        ("quartz: 0 0 6 ? * 1#2,7L", "0 6 * * SUN#2,SATL"),
        ("quartz: 0 0 6 ? * 2/2", "0 6 * * MON,WED,FRI"),
        ("quartz: @weekly", "0 0 * * SUN"),
        ("spring: 0 0 6 * * */2", "0 6 * * MON,WED,FRI,SUN"),
        ("spring: 0 0 6 * * WED/2", "0 6 * * WED,FRI,SUN"),
        ("spring: 0 0 6 * * 0/3", "0 6 * * SUN,WED,SAT"),
        ("spring: 0 0 6 * * SUN/3", "0 6 * * SUN"),
        ("spring: 0 0 6 * * SUN-TUE", "0 6 * * 0-2"),
        ("spring: 0 0 6 * * SUN#2,SUNL", "0 6 * * 0#2,0L"),
        ("spring: 0 0 6 1-31/2 * 1", "0 6 */2 * MON"),
        ("aws: cron(0 6 ? * MON-SUN *)", "0 6 * * *"),
        ("aws: cron(0 6 ? * 1 *) (Asia/Tokyo)", "TZ=Asia/Tokyo 0 6 * * SUN"),
    ],
)
def test_spellings_of_one_schedule(text, plain):
    assert Cron(text) == Cron(plain)
    assert hash(Cron(text)) == hash(Cron(plain))


def test_different_schedules_differ():
    texts = ["0 0 1 * 1", "spring: 0 0 0 1 * 1", "0 0 1 * 1 +01:00", "1 0 0 1 * 1", "0 1 1 * 1", "1 0 1 * 1"]
    assert len({Cron(text) for text in [*texts, "0 0 1 1 1", "quartz: 0 0 0 1 * 2 2027"]}) == 8


def test_the_error_names_field_value_and_range():
    with pytest.raises(ValueError) as caught:
        Cron("0 25 * * *")
    assert caught.type is CronError
    assert str(caught.value) == "invalid cron expression `0 25 * * *`: hour `25` is out of range 0-23"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "expected 5 fields"),
        ("0 0 * * Europe/Paris", "but found 4"),
        ("0 0 0 * *", "day of month `0` is out of range 1-31"),
        ("0 0 * * 8", "day of week `8` is out of range 0-7"),
        ("0 0 0 * * MOM", "day of week `MOM` is not understood; values are 0-7 or SUN-SAT"),
        ("0 0 30 2 *", "`disabled`"),
        ("*/90 * * * *", "`@every 90m`"),
        ("0 */36 * * *", "`@every 36h`"),
        ("*/0 * * * *", "the step `0` is out of range 1-60"),
        ("0 0 * * */8", "the step `8` is out of range 1-7"),
        ("0 0 12 * * ? 2030", 'name the dialect: "quartz"'),
        ("0 12 ? * MON *", "name the dialect"),
        ("0 12 * * ? *", "name the dialect"),
        ("0 12 1 1 * 2030", 'name the dialect: "aws"'),
        ("cron(0 12 * * ? *)", 'name the dialect: "aws"'),
        ("H/15 * * * *", "`jitter`"),
        ("0 0 * * H(1-5)", "`jitter`"),
        ("0~30 * * * *", "`jitter`"),
        ("0 0 * * L", "`FRIL`"),
        ("0 0 L-31 * *", "out of range 0-30"),
        ("0 0 32W * *", "out of range 1-31"),
        ("0 0 * * MON#6", "out of range 1-5"),
        ("0 1, 2 * * *", "without spaces"),
        ("0 9\u201317 * * *", "U+2013"),
        ("\u0663 * * * *", "U+0663"),
        ("0 \x1b * * *", "`\\x1b`"),
        ("@every 5m", "`Schedule`"),
        ("@reboot", "`at_start`"),
        ("@dayly", "@daily"),
        ("0 9 * * * TZ=Europe/Paris", "must come first"),
        ("0 9 * * * times=3", "needs `Schedule`"),
        ("every 5m", "write `@every 5m`"),
        ("every day at 9", "`0 9 * * *`"),
        ("0 5 * * * /opt/backup", "leave out the command"),
        ("0 5 * * * backup.sh", "leave out the command"),
        ("0 5 * * MON root run-parts /etc/cron.daily", "leave out the command"),
        ("0 5 * * * cd app && make all", "leave out the command"),
        ("RRULE:FREQ=DAILY", "`Schedule`"),
        ("Mon..Fri *-*-* 09:00", 'name the dialect: "systemd"'),
        ("OnCalendar=daily", 'name the dialect: "systemd"'),
        ("at(2027-11-20T13:00:00)", 'name the dialect: "aws"'),
        ("quartz: 0 0 0 ? * 0", "day of week `0` is out of range 1-7"),
        ("quartz: 0 0 0 * * ? 2031-2030", "runs backward"),
        ("quartz: 0 0 0 29 2 ? 2027", "`disabled`"),
        ("spring: 0 0 0 1 * MON#2", "`disabled`"),
        ("spring: 0 0 * * *", "expected 6 fields"),
        ("aws: 0 0 1 * MON *", "write `?` for one"),
        ("aws: rate(5 minutes)", "`@every 5m`"),
        pytest.param("0," * 1000 + "0 * * * *", "limit of 2,000", id="too long"),
    ],
)
def test_a_slip_gets_its_remedy(text, said):
    with pytest.raises(CronError) as caught:
        Cron(text)
    assert said in str(caught.value)


def test_the_longest_expression_reads_back_with_its_prefixes():
    cron = Cron("0," * 994 + "00 0 0 * * ?", tz="America/Argentina/Buenos_Aires", dialect="quartz")
    assert len(cron.expression) == 2000
    assert Cron(str(cron)) == cron


def test_bad_arguments():
    with pytest.raises(CronError, match="standard, quartz, spring, aws"):
        Cron("@daily", dialect="jenkins")
    with pytest.raises(CronError, match="disagree"):
        Cron("aws: 0 0 * * ? *", dialect="quartz")
    with pytest.raises(TypeError, match="is text"):
        Cron(None)


@pytest.mark.parametrize("dialect", ["standard", "quartz", "spring", "aws", "kubernetes"])
def test_it_is_a_value(dialect):
    rng = Random(dialect)
    for tz in (None, "UTC", "-0330", "asia/tokyo"):
        text = expression(rng, dialect)
        cron = Cron(f"{dialect}: {text}", tz=tz)
        for twin in (
            Cron(str(cron)),
            eval(repr(cron)),
            pickle.loads(pickle.dumps(cron)),
            copy.deepcopy(cron),
        ):
            assert (twin, twin.expression, twin.dialect, twin.tz) == (cron, text, dialect, cron.tz)
    for name in ("tz", "expression", "dialect", "anything"):
        with pytest.raises(AttributeError):
            setattr(cron, name, None)


def test_any_text_gives_a_schedule_or_a_cron_error():
    rng = Random(0)
    pieces = [*"*?/-,#LWH()@:=+~'\" \t\n\0\u00a0\u00b2\u0663\u017f\ud800.", "9" * 400, "0", "7", "31", "60"]
    pieces += [
        "MON",
        "TZ=",
        "UTC",
        "../",
        "Europe",
        "cron(",
        "aws: ",
        "quartz: ",
        "@every ",
        "disabled",
        "1h",
    ]
    others = ["", "@daily", "@every 1h30m", "@daily (+01:00)", "at(2027-11-20T13:00:00)", "rate(5 minutes)"]
    accepted = 0
    for _ in range(9000):
        dialect = rng.choice(["standard", "quartz", "spring", "aws", "kubernetes", "systemd"])
        usual = event(rng) if dialect == "systemd" else expression(rng, dialect)
        text = rng.choice([usual] * 12 + others)
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.randint(0, 2) :]
        try:
            schedule = Schedule(text, dialect=dialect)
        except CronError as error:
            assert str(error).isprintable(), ascii(text)
            continue
        accepted += 1
        assert Schedule(str(schedule)) == schedule, ascii(text)
        assert not schedule.enabled or schedule.next_after(NOW) or schedule.prev_before(NOW), ascii(text)
        assert schedule.cron is None or all(note.endswith(".") for note in surprises(schedule.cron))
    assert accepted > 100


def test_using_cron_loads_nothing_heavy():
    script = "import sys; from duly import Cron; next(Cron('0 6 * * MON').upcoming()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"asyncio", "cron_descriptor", "difflib", "logging", "sqlite3", "zoneinfo"} & set(loaded)
