"""`logs`, `gaps` and `backfill --gaps`, beside a real worker."""

import json

from tests.support.servers import wait_until

SHOP = """
    import logging, os, time
    from duly import App, GiveUp

    app = App("shop", database="sqlite:///shop.db")

    @app.job(keep_result=True)
    def slow(tick):
        logging.warning("first \\x1b[31m")
        tick.progress(1, 2, "halves")
        while not os.path.exists("go on"):
            time.sleep(0.02)
        logging.warning("second")
        return [1]

    @app.job("* * * * * *")
    def load(tick):
        if not os.path.exists("failed once"):
            open("failed once", "w").close()
            raise GiveUp
"""


def test_following_a_run_and_mending_a_gap(programs):
    def start(command, *words):
        return programs.python("-m", "duly", command, "shop.py", *words)

    def duly(*words):
        program = start(*words)
        assert program.wait() == 0
        return program.output

    programs.write("shop.py", SHOP)
    assert "No run of slow has started" in duly("logs", "slow")
    run_id = json.loads(duly("trigger", "slow", "--json").splitlines()[-1])["id"]
    start("run")
    follower = start("logs", run_id, "-f")
    wait_until(lambda: follower.find("first"))
    assert "Progress:  1 of 2: halves" in duly("show", run_id)
    programs.write("go on", "")
    assert follower.wait() == 0
    assert follower.find(r"WARNING root: (\w+)") == ["first", "second"]
    assert "\x1b" not in follower.output
    assert duly("logs", "slow") == follower.output
    assert "Result:    [1]" in duly("show", run_id)

    wait_until(lambda: len(json.loads(duly("gaps", "load", "--json"))) == 1)
    assert "Enqueued 1 run of load" in duly("backfill", "load", "--gaps", "--yes")
    assert "load has no gaps" in duly("gaps", "load")
