import asyncio
import itertools
import os

import pytest
from support.boxes import Box, RemoteBox
from support.engines import ENGINES, FULL

from mutirao.core.egress import Egress

_numbers = itertools.count(1)


@pytest.fixture
def backend():
    """Unless a test is parametrized with others."""
    return "bubblewrap"


@pytest.fixture
def engine(backend, engine_named, monkeypatch):
    if backend not in ENGINES:
        return None
    for name, value in engine_named(backend).env.items():
        monkeypatch.setenv(name, value)
    return engine_named(backend)


@pytest.fixture
def start_box(tmp_path, backend, engine):
    boxes = []
    with asyncio.Runner() as runner:

        def start(egress=None, image=FULL, **options):
            kind = RemoteBox if backend == "runner" else Box
            boxes.append(box := kind(runner.run, tmp_path / "boxes" / str(len(boxes)), egress or Egress()))
            box.start(backend, engine.image(image) if engine else "", **options)
            return box

        yield start
        for box in boxes:
            box.close()
    assert not engine or engine.containers() == []


@pytest.fixture
def box(start_box):
    return start_box()


@pytest.fixture
def impatient(monkeypatch):
    for module in ("bubblewrap", "container"):
        monkeypatch.setattr(f"mutirao.sandbox.{module}.SECONDS_TO_KILL", 0.5)


@pytest.fixture
def sleeper():
    """Makes long-running commands that can each be told apart in the host's process list."""

    class Sleeper:
        def __init__(self):
            self.mark = f"500.{os.getpid():07}{next(_numbers):04}"

        def __str__(self):
            return f"sleep {self.mark}"

    return Sleeper
