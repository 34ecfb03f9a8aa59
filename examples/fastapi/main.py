"""A shop that invoices each order exactly once. docs/web.md says how to run it."""

import logging
import os
from contextlib import asynccontextmanager
from secrets import compare_digest
from uuid import UUID

from fastapi import FastAPI, HTTPException, Request
from fastapi.security import HTTPBasic
from shop.db import Session, engine
from shop.jobs import app, invoice
from shop.models import Invoice, Order
from shop.schemas import NewOrder
from sqlalchemy import select

import duly.console

logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")


@asynccontextmanager
async def lifespan(_: FastAPI):
    async with app:
        yield
    await engine.dispose()


api = FastAPI(lifespan=lifespan)


@api.post("/orders", status_code=201)
async def place_order(new: NewOrder):
    async with Session.begin() as session:
        order = Order(amount=new.amount)
        session.add(order)
        await session.flush()
        await invoice.using(connection=session).aenqueue(order_id=order.id, to=new.bill_to)
    return {"id": order.id}


@api.get("/orders/{order_id}/invoices")
async def list_invoices(order_id: UUID):
    async with Session() as session:
        invoices = await session.scalars(select(Invoice).filter_by(order_id=order_id))
        return [{"to": each.addressee, "amount": str(each.amount)} for each in invoices]


async def is_operator(request: Request) -> bool:
    offered, password = await HTTPBasic()(request), os.environ.get("CONSOLE_PASSWORD")
    if password and compare_digest(offered.password.encode(), password.encode()):
        return True
    raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})


api.mount("/duly", duly.console.create(app, authorize=is_operator))
