"""Alembic's own autogenerate, beside duly's tables."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, NullPool, create_engine

from duly import App
from duly.contrib.sqlalchemy import include_name
from tests.support.databases import sql


def tables_to_drop(url, **options):
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.connect() as connection:
        changes = compare_metadata(MigrationContext.configure(connection, opts=options), MetaData())
    return [change[1].name if change[0] == "remove_table" else change for change in changes]


def test_on_a_new_postgresql_database_it_needs_no_filter(postgres_url):
    App("test", database=postgres_url).migrate()
    assert tables_to_drop(postgres_url) == []


@pytest.mark.filterwarnings("ignore:.*(expression-based|reflection of)")
@pytest.mark.parametrize(
    ("url", "schema"), [("sqlite", None), ("postgres", "public"), ("postgres", None)], indirect=["url"]
)
def test_elsewhere_the_filter_hides_dulys_tables_and_no_others(url, schema):
    App("test", database=url, schema=schema).migrate()
    sql(url, "CREATE TABLE duly_noted (id INTEGER)")
    assert "duly_runs" in tables_to_drop(url, include_schemas=True)
    assert tables_to_drop(url, include_schemas=True, include_name=include_name) == ["duly_noted"]
