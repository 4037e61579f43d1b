"""psycopg 3 and asyncpg with their default settings, under which both prepare statements."""

import asyncio

import pytest

psycopg = pytest.importorskip("psycopg")
asyncpg = pytest.importorskip("asyncpg")

ROUNDS = 12  # psycopg prepares a statement once it has run five times


@pytest.fixture
def address(instance, database):
    return f"postgresql://postgres@{instance.host}:{instance.port}/{database}"


@pytest.fixture
def pair(address):
    with psycopg.connect(address) as first, psycopg.connect(address) as second:
        yield first, second


def test_psycopg_prepares_under_the_same_names(pair):
    for n in range(ROUNDS):
        for owner, connection in enumerate(pair):
            connection.execute(f"INSERT INTO items (owner, name) VALUES ({owner}, %s)", [f"item {n}"])
            connection.commit()
            count = connection.execute(f"SELECT count(*) FROM items WHERE owner = {owner} AND id > %s", [0])
            assert count.fetchall() == [(n + 1,)]
            connection.commit()
    for connection in pair:
        with pytest.raises(psycopg.errors.DivisionByZero):
            connection.execute("SELECT 1 / %s", [0])
        connection.rollback()  # which makes psycopg send DEALLOCATE ALL
        assert connection.execute("SELECT count(*) FROM items", binary=True).fetchone() == (2 * ROUNDS,)
        connection.commit()


def test_psycopg_pipeline(pair):
    for n in range(ROUNDS):
        for owner, connection in enumerate(pair):
            with connection.pipeline():
                connection.cursor().executemany("INSERT INTO items (owner) VALUES (%s)", [[owner]] * 20)
                count = connection.execute("SELECT count(*) FROM items WHERE owner = %s", [owner])
                assert count.fetchone() == (20 * (n + 1),)
                connection.commit()
    for connection in pair:
        with pytest.raises(psycopg.errors.DivisionByZero), connection.pipeline():
            connection.execute("DELETE FROM items")
            connection.execute("SELECT 1 / %s", [0])
        connection.rollback()
        assert connection.execute("SELECT count(*) FROM items").fetchone() == (40 * ROUNDS,)
        connection.commit()


def test_psycopg_copy_and_server_side_cursor(pair):
    writer, reader = pair
    with writer.transaction(), writer.cursor().copy("COPY items (name) FROM STDIN") as copy:
        for n in range(1000):
            copy.write_row([f"item {n}"])
    with reader.transaction(), reader.cursor("paged") as cursor:
        cursor.execute("SELECT name FROM items ORDER BY id")
        assert [name for (name,) in cursor] == [f"item {n}" for n in range(1000)]


def test_asyncpg(address):
    async def client(owner):
        connection = await asyncpg.connect(address, server_settings={"application_name": f"client {owner}"})
        named = await connection.prepare(f"SELECT {owner} + $1::int, current_setting('application_name')")
        for n in range(ROUNDS):
            async with connection.transaction():
                await connection.executemany("INSERT INTO items (owner) VALUES ($1)", [[owner]] * 3)
                cursor = connection.cursor("SELECT id FROM items WHERE owner = $1", owner, prefetch=2)
                assert len([row async for row in cursor]) == 3 * (n + 1)
            assert tuple(await named.fetchrow(n)) == (owner + n, f"client {owner}")
            assert await connection.fetchval("SELECT count(*) FROM items WHERE owner = $1", owner) == 3 * (n + 1)
        ranges = [asyncpg.Range(1, 3)]  # a type that asyncpg has to look up, between Parse and Bind
        assert await connection.fetchval("SELECT $1::int4range[]", ranges) == ranges
        assert await connection.copy_records_to_table("items", records=[(9,)], columns=["owner"]) == "COPY 1"
        await connection.reset()
        await connection.close()

    async def clients():
        await asyncio.wait_for(asyncio.gather(*map(client, range(4))), 60)

    asyncio.run(clients())
