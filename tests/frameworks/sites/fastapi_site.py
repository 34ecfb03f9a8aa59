"""A FastAPI app that does what the Flask example does."""

import logging
import os
from contextlib import asynccontextmanager
from secrets import compare_digest

from fastapi import FastAPI, HTTPException, Request
from fastapi.security import HTTPBasic

import duly.console
from duly import App, Tick

logging.basicConfig(level=logging.INFO, format="[%(process)d] %(message)s")
log = logging.getLogger("shop")

app = App("shop")


@app.local("@every 1s")
async def refresh_prices():
    log.info("refreshed this worker's prices")


@app.job("@every 1s")
def report(tick: Tick):
    log.info("reported on %s", tick.at)


@app.job
def send_welcome(address: str):
    log.info("welcomed %s", address)


@asynccontextmanager
async def lifespan(_: FastAPI):
    async with app:
        yield


api = FastAPI(lifespan=lifespan)


@api.post("/signup")
async def signup(address: str):
    return {"run": await send_welcome.aenqueue(address=address)}


async def is_operator(request: Request) -> bool:
    offered, password = await HTTPBasic()(request), os.environ.get("CONSOLE_PASSWORD")
    if password and compare_digest(offered.password.encode(), password.encode()):
        return True
    raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})


api.mount("/duly", duly.console.create(app, authorize=is_operator))
