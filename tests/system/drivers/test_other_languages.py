"""JDBC and PHP's PDO with their default settings. Both programs do the same and print the same."""

import shutil
from pathlib import Path

import pytest

from greenpool.lab.servers.postgres import run

HERE = Path(__file__).parent
JDBC = Path("/usr/share/java/postgresql.jar")
EXPECTED = [f"{owner} {rows} {rows}" for rows in range(3, 37, 3) for owner in (0, 1)]


@pytest.fixture(scope="module")
def class_path(tmp_path_factory):
    if not (shutil.which("javac") and JDBC.exists()):
        pytest.skip("needs default-jdk-headless and libpostgresql-jdbc-java")
    classes = tmp_path_factory.mktemp("classes")
    run(["javac", "-d", classes, HERE / "Items.java"])
    return f"{classes}:{JDBC}"


@pytest.fixture(scope="module")
def php():
    if not (shutil.which("php") and "pdo_pgsql" in run(["php", "-m"])):
        pytest.skip("needs php-cli and php-pgsql")
    return "php"


def test_jdbc(class_path, instance, database):
    url = f"jdbc:postgresql://{instance.host}:{instance.port}/{database}?user=postgres"
    assert run(["java", "-XX:-UsePerfData", "-cp", class_path, "Items", url]).splitlines() == EXPECTED


def test_pdo(php, instance, database):
    source = f"pgsql:host={instance.host};port={instance.port};dbname={database};user=postgres"
    assert run([php, HERE / "items.php", source]).splitlines() == EXPECTED
