"""Django's own migrations, forward and back, then its ORM and its test database. It connects as PGHOST says."""

import io
import os

import django
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, connection, models, transaction

APPS = ("auth", "contenttypes", "sessions", "sites", "flatpages", "redirects", "postgres")
DATABASE = {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
settings.configure(
    DATABASES={"default": DATABASE},
    INSTALLED_APPS=[f"django.contrib.{name}" for name in APPS],
    TIME_ZONE="Asia/Tokyo",
    USE_TZ=False,  # Django then sets the session's time zone
    SITE_ID=1,
)
django.setup()
User = django.apps.apps.get_model("auth", "User")


def command(*words):
    call_command(*words, stdout=(output := io.StringIO()))
    return output.getvalue()


def value(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


print("migrated:", command("migrate").count("OK"), connection.introspection.table_names())
print("inspected:", command("inspectdb", "auth_user").count("models."))
print("time zone:", value("SHOW TimeZone"))

User.objects.bulk_create(User(username=f"u{n}") for n in range(3000))
print("iterated:", sum(user.id for user in User.objects.iterator(chunk_size=100)))  # a cursor WITH HOLD
with transaction.atomic():
    print("found:", User.objects.get_or_create(username="u1")[1], User.objects.get_or_create(username="new")[1])
    try:
        with transaction.atomic():
            User.objects.create(username="u2")
    except IntegrityError as error:
        print("savepoint:", error.__cause__.sqlstate)
    print("locked:", len(User.objects.select_for_update(skip_locked=True).filter(id__lt=10)))

index = models.Index(fields=["email"], name="by_email")
with connection.schema_editor(atomic=False) as editor:
    editor.add_index(User, index, concurrently=True)
print("index:", value("SELECT indisvalid FROM pg_index WHERE indexrelid = 'by_email'::regclass"))

print("reversed:", command("migrate", "auth", "zero").count("OK"), connection.introspection.table_names())

# As `manage.py test --parallel` does: a database is made, copied and dropped right after it was in use.
name = connection.creation.create_test_db(verbosity=0, autoclobber=True, serialize=False)
User.objects.create(username="tester")
connection.creation.clone_test_db("1", verbosity=0)
print("test databases:", value(f"SELECT count(*) FROM pg_database WHERE datname LIKE '{name}%'"))
connection.creation.destroy_test_db(verbosity=0, suffix="1")
connection.creation.destroy_test_db(os.environ["PGDATABASE"], verbosity=0)
print("test databases left:", value(f"SELECT count(*) FROM pg_database WHERE datname LIKE '{name}%'"))
