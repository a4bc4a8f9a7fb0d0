"""A real PostgreSQL of the test's own, on a private socket."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path
from tempfile import mkdtemp

import psycopg
import pytest

PROGRAMS = os.environ.get("POSTGRES")
needs_postgres = pytest.mark.skipif(not PROGRAMS, reason="set POSTGRES to the folder that holds initdb")


class Postgres:
    def __init__(self, programs=PROGRAMS, parent=None):
        self._programs, self.folder = Path(programs), Path(mkdtemp(prefix="pg-", dir=parent))
        self._user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self.folder, self._user)
        self._numbers = itertools.count()
        self._run("initdb", "--username=mutirao", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync")
        with (self.folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = ''\nunix_socket_directories = '{self.folder}'\n")
        self.control("start")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self.folder / "data", *arguments]
        result = subprocess.run(command, user=self._user, cwd=self.folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    def control(self, action, mode="fast"):
        self._run("pg_ctl", "--wait", "--mode", mode, "--log", self.folder / "log", action)

    def url(self, name):
        return f"postgresql://mutirao@/{name}?host={self.folder}"

    def _administer(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def create(self, options=""):
        """Return the URL of an empty database."""
        self._administer(f"CREATE DATABASE {(name := f'test{next(self._numbers)}')} {options}")
        return self.url(name)

    def drop(self, url):
        self._administer(f"DROP DATABASE {url.partition('@/')[2].partition('?')[0]} WITH (FORCE)")

    def close(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.control("stop", "immediate")
        shutil.rmtree(self.folder)
