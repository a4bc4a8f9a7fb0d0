"""Loaded once by the fork server, so that each command under test starts in milliseconds."""

import gc
import importlib
import pkgutil

import alembic.command
import alembic.config  # noqa: F401
import openai.resources.chat  # noqa: F401
import pydantic_ai.models.openai
import sqlalchemy.dialects.postgresql.psycopg
import sqlalchemy.dialects.sqlite  # noqa: F401

import mutirao
from mutirao.team.secrets import load_scanner

for module in pkgutil.walk_packages(mutirao.__path__, "mutirao."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
pydantic_ai.models.preload_pricing_data()
load_scanner()
gc.freeze()
