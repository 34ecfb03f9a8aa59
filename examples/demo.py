"""A small shop's background work, to look at in the console: `duly run examples/demo.py --console 8000`.

Stop it for half a minute and start it again. `take_payments` goes on where it left off, because jobs are kept
in duly.db in the working directory.
"""

import asyncio
import logging
import random

from duly import App, Limit, Retry, Tick

app = App("shop", grace=2)
log = logging.getLogger("shop")


@app.local("@every 3s", description="Keeps this process's prices fresh.")
async def warm_cache() -> None:
    await asyncio.sleep(random.uniform(0.02, 0.1))


@app.job("*/5 * * * * *", description="Leaves no gap, even across a restart.")
def take_payments(tick: Tick) -> None:
    caught_up = f", catching up on {tick.count} ticks" if tick.count > 1 else ""
    line = f"Took the payments from {tick.since:%H:%M:%S} to {tick.at:%H:%M:%S} UTC{caught_up}"
    print(line, flush=True)
    tick.keep_output(line)


@app.job("@every 10s", retry=Retry(attempts=2, delay=2), description="Flaky: the warehouse often hangs up.")
async def sync_stock(tick: Tick) -> None:
    await asyncio.sleep(random.uniform(0.1, 0.8))
    if tick.at.second in (10, 40) or random.random() < 0.2:
        raise ConnectionError("the warehouse hung up")


@app.job("@every 20s", description="Slow: it can outlast its interval.")
async def rebuild_search(tick: Tick) -> None:
    shards = random.randint(8, 28)
    for shard in range(1, shards + 1):
        await asyncio.sleep(1)
        log.info("rebuilt shard %d", shard)
        tick.progress(shard, shards, "shards")


@app.job("*/30 * * * * *", after=[take_payments], description="Waits for its half minute of payments.")
def close_books(tick: Tick) -> None:
    send_receipt.using(parent=tick).enqueue_many({"customer": customer} for customer in range(1, 7))


@app.job(
    limit=Limit("mail", slots=2, rate="1/s"), keep_result=True, description="One child for each customer."
)
async def send_receipt(customer: int) -> str:
    await asyncio.sleep(random.uniform(0.5, 2))
    return f"sent to customer {customer}"


@app.job(after=[close_books], description="Starts when every receipt has been sent.")
def tell_accountant(tick: Tick) -> None:
    log.info("the books are closed up to %s", tick.at)


@app.job("CRON_TZ=Europe/Paris 0 2 1 * *", description="Bills the month that has just ended.")
def send_invoices(tick: Tick) -> None:
    tick.keep_output(f"Billed up to {tick.local_time:%Y-%m-%d %H:%M %Z}")


@app.job(description="Sales, at nine in each branch's zone.")
def report(branch: str = "all branches") -> None:
    print(f"Sent the report for {branch}", flush=True)


@app.job("@every 15s", description="Stores a schedule for each branch.")
def sync_branches() -> None:
    for branch, zone in {"tokyo": "Asia/Tokyo", "london": "Europe/London", "lima": "America/Lima"}.items():
        report.schedule(branch, f"0 9 * * MON-FRI ({zone})", branch=branch)
