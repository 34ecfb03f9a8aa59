"""With BROKER_URL set to a Redis of yours:

celery -A proj worker
duly run proj:celery_app    # in place of `celery -A proj beat`
"""

import os

from celery import Celery
from celery.schedules import crontab
from redis import Redis

celery_app = Celery("proj", broker=os.environ["BROKER_URL"])
celery_app.conf.timezone = "Europe/Paris"
celery_app.conf.beat_schedule = {
    "heartbeat": {"task": "proj.heartbeat", "schedule": 1.0},
    "first-monday": {
        "task": "proj.report",
        "schedule": crontab(minute=30, hour=7, day_of_month="1-7", day_of_week="mon"),
        "args": ("sales",),
        "options": {"expires": 3600},
    },
}

redis = Redis.from_url(os.environ["BROKER_URL"])


@celery_app.task(bind=True)
def heartbeat(self):
    print(f"heartbeat for {self.request.headers['duly_tick']}")


@celery_app.task(bind=True)
def report(self, topic):
    if redis.set(f"seen:{self.request.id}:{self.request.retries}", 1, nx=True, ex=7 * 86400):
        print(f"report on {topic}")
