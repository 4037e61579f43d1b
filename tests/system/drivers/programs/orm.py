"""SQLAlchemy's ORM over psycopg 3, with its own pool before greenpool. It connects as PGHOST and its kin say."""

from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects.postgresql import JSONB, insert


class Base(orm.DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(unique=True)
    balance: orm.Mapped[int] = orm.mapped_column(default=100)
    notes: orm.Mapped[list["Note"]] = orm.relationship(cascade="all, delete-orphan")


class Note(Base):
    __tablename__ = "notes"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    account_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey(Account.id))
    body: orm.Mapped[dict] = orm.mapped_column(JSONB)


engine = sa.create_engine("postgresql+psycopg://", pool_size=4, pool_pre_ping=True)
Session = orm.sessionmaker(engine)
total = sa.select(sa.func.sum(Account.balance))

Base.metadata.create_all(engine)
print("reflected:", [(column["name"], str(column["type"])) for column in sa.inspect(engine).get_columns("accounts")])

with Session.begin() as session:
    session.add_all(Account(name=f"a{n}", notes=[Note(body={"n": n, "k": k}) for k in range(3)]) for n in range(500))
with Session() as session:
    loaded = session.scalars(sa.select(Account).options(orm.selectinload(Account.notes)))
    print("loaded:", sum(len(account.notes) for account in loaded))


def transfer(number):
    with Session.begin() as session:
        both = sa.select(Account).where(Account.id.in_([1, 2 + number % 5])).order_by(Account.id).with_for_update()
        payer, payee = session.scalars(both)
        payer.balance -= 1
        payee.balance += 1


with ThreadPoolExecutor(4) as threads:
    list(threads.map(transfer, range(80)))
with Session() as session:
    print("transfers:", session.get(Account, 1).balance, session.scalar(total))

with Session.begin() as session:
    session.scalar(total)  # a transaction that reads first, and writes later
    try:
        with session.begin_nested():
            session.add(Account(name="a1"))
    except sa.exc.IntegrityError as error:
        print("savepoint:", error.orig.sqlstate)
    upsert = insert(Account).values(name="a1").on_conflict_do_update(index_elements=["name"], set_={"balance": 7})
    print("upsert:", session.scalar(upsert.returning(Account.balance)))

with Session() as session:
    notes = session.scalars(sa.select(Note).execution_options(yield_per=100))
    print("streamed:", sum(note.body["n"] for note in notes))

with engine.connect().execution_options(isolation_level="REPEATABLE READ") as reader:
    before = reader.scalar(total)
    with engine.begin() as writer:
        writer.execute(sa.update(Account).values(balance=Account.balance + 1))
    print("snapshot:", reader.scalar(total) - before)

with orm.Session(engine, twophase=True) as session:
    session.delete(session.get(Account, 500))
    session.commit()
    print("two-phase:", session.scalar(sa.select(sa.func.count(Note.id))))

Base.metadata.drop_all(engine)
print("dropped:", sa.inspect(engine).get_table_names())
