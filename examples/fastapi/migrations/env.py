import asyncio

from alembic import context
from shop.db import engine
from shop.models import Base

from duly.contrib.sqlalchemy import include_name


def migrate(connection):
    context.configure(connection, target_metadata=Base.metadata, include_name=include_name)
    with context.begin_transaction():
        context.run_migrations()


async def main():
    async with engine.connect() as connection:
        await connection.run_sync(migrate)
    await engine.dispose()


asyncio.run(main())
