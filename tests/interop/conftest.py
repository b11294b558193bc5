"""The built binary, named by LAKEWIRE_BIN, serving an empty warehouse on a free loopback port."""

import os
import select
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

PASSWORD = "interop-password"
START_SECONDS = 60


@dataclass
class Server:
    warehouse: Path
    dsn: str


@pytest.fixture(autouse=True)
def default_settings(monkeypatch: pytest.MonkeyPatch) -> None:
    """Hides the settings of whoever runs the tests from the server and its clients."""
    for name in list(os.environ):
        if name.startswith(("PG", "LAKEWIRE_")) and name != "LAKEWIRE_BIN":
            monkeypatch.delenv(name)


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Server]:
    if "LAKEWIRE_BIN" not in os.environ:
        pytest.fail("set LAKEWIRE_BIN to the path of a built lakewire", pytrace=False)
    warehouse = tmp_path / "warehouse"
    command = [os.environ["LAKEWIRE_BIN"], "serve", "--warehouse", warehouse, "--listen", "127.0.0.1:0"]
    environment = os.environ | {"LAKEWIRE_PASSWORD": PASSWORD}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert select.select([process.stdout], [], [], START_SECONDS)[0], "the server did not start"
            _, found, address = process.stdout.readline().strip().partition("listening on ")
            assert found, "the server did not say where it listens"
            yield Server(warehouse, f"postgresql://postgres:{PASSWORD}@{address}/postgres")
            assert process.poll() is None, "the server ended by itself"
        finally:
            process.kill()


@pytest.fixture
def db(server: Server) -> Iterator[psycopg.Connection]:
    with psycopg.connect(server.dsn, autocommit=True) as connection:
        yield connection
