from uuid import UUID

from sqlalchemy import func, select

from duly import App, Tick
from shop.db import Session, engine
from shop.models import Invoice, Order, Takings
from shop.schemas import Address

app = App("shop", database=engine.url)


@app.job
async def invoice(tick: Tick, order_id: UUID, to: Address) -> None:
    async with Session.begin() as session:
        order = await session.get_one(Order, order_id)
        session.add(Invoice(order_id=order.id, addressee=f"{to.name}, {to.city}", amount=order.amount))
        await tick.acomplete(session)


@app.job("CRON_TZ=Europe/Paris 0 23 * * *")
async def count_takings(tick: Tick) -> None:
    total = select(func.sum(Order.amount)).where(Order.placed_at > tick.since, Order.placed_at <= tick.at)
    async with Session.begin() as session:
        await session.merge(Takings(day=tick.local_time.date(), amount=await session.scalar(total) or 0))
