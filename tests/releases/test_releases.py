"""The databases that each release made open whole, and their work goes on."""

import pytest

from tests.releases.record import AGE, FOLDER, declare, restore, view
from tests.support.timing import HOUR, Cluster, assert_tiles, offset


def as_far_as(old, new):
    """`new` without the fields that were added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


@pytest.mark.parametrize("release", sorted(FOLDER.glob("[0-9]*")), ids=lambda folder: folder.name)
def test_a_released_database_opens_whole_and_goes_on(release, url):
    then = restore(release, url)
    assert {run["state"] for run in then["runs"]} == {"queued", "succeeded", "failed", "cancelled", "missed"}
    app, mail = declare(mended=True)
    with Cluster(url) as cluster:
        cluster.advance(AGE)
        cluster.attach(app)
        assert as_far_as(then, view(app)) == then

        [waiting] = [run["id"] for run in then["runs"] if run["kwargs"] == {"to": "later"}]
        assert mail.using(unique="later").enqueue(to="again") == waiting
        app.retry(app.runs(state="failed")[0].id)
        cluster.start(app)
        cluster.advance(2 * HOUR)

        assert app.runs(state="queued") == app.runs(state="failed") == []
        hourly = [run for run in reversed(app.runs("hourly")) if run.origin == "tick"]
        assert [offset(run.at) / HOUR for run in hourly] == [1, 2, 3, 4, 5]
        assert_tiles(hourly)
        assert [len(app.runs(f"mail/{name}")) for name in ("tokyo", "paused", "removed")] == [5, 3, 3]
