import pytest

from tests.chaos.harness import Chaos


@pytest.mark.timeout(400)
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_the_promises_hold_through_every_kind_of_fault(kind, tmp_path):
    with Chaos(kind, tmp_path) as chaos:
        problems, figures = chaos.run(schedules=30)
    assert problems == []
    assert min(figures["runs taken over"], figures["ledger rows"]) > 0


@pytest.mark.parametrize(
    ("sabotage", "findings"),
    [
        ("lose", {"lost"}),
        ("double", {"enqueued twice"}),
        ("overlap", {"overlap"}),
        ("unlimited", {"over the limit"}),
        ("impatient", {"too early"}),
        ("strand", {"unfinished"}),
        ("incomplete", {"not exactly once"}),
    ],
)
def test_the_audit_fails_when_the_store_is_broken_on_purpose(sabotage, findings, tmp_path):
    with Chaos("sqlite", tmp_path, sabotage=sabotage) as chaos:
        problems, _ = chaos.run(schedules=10, faults=0)
    assert findings <= {problem.partition(":")[0] for problem in problems}
