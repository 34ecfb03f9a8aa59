"""DULY_DATABASE_URL=sqlite:///duly.db CONSOLE_PASSWORD=... gunicorn wsgi:web --workers 2"""

import logging
import os
from secrets import compare_digest

from a2wsgi import ASGIMiddleware
from flask import Flask, request
from starlette.exceptions import HTTPException
from werkzeug.datastructures import Authorization
from werkzeug.middleware.dispatcher import DispatcherMiddleware

import duly.console
from duly import App, Tick

logging.basicConfig(level=logging.INFO, format="[%(process)d] %(message)s")
log = logging.getLogger("shop")

app = App("shop")


@app.local("@every 1s")
def refresh_prices():
    log.info("refreshed this worker's prices")


@app.job("@every 1s")
def report(tick: Tick):
    log.info("reported on %s", tick.at)


@app.job
def send_welcome(address: str):
    log.info("welcomed %s", address)


web = Flask(__name__)


@web.post("/signup")
def signup():
    return {"run": send_welcome.enqueue(address=request.args["address"])}


def is_operator(visit) -> bool:
    offered = Authorization.from_header(visit.headers.get("authorization"))
    password = os.environ.get("CONSOLE_PASSWORD")
    if password and offered and compare_digest((offered.password or "").encode(), password.encode()):
        return True
    raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})


console = ASGIMiddleware(duly.console.create(app, authorize=is_operator))
web.wsgi_app = DispatcherMiddleware(web.wsgi_app, {"/duly": console})

app.start()
