"""Which model plays each role."""

import os
from contextlib import suppress

from mutirao.core import names
from mutirao.core.errors import UsageError
from mutirao.core.project import ModelChoice
from mutirao.core.text import storable
from mutirao.service.app import App, find_project
from mutirao.store.rows import Preference

ROLES = (names.DEVELOPER, "qa", *names.REVIEWERS, "leads", *names.LEADS, names.WORKFLOWS)


def choose(app: App, repo: str | None, default: str | None, by_role: dict[str, str]) -> ModelChoice:
    """A model that is given beats those stored for the project, and those beat the installation's."""
    variables = {role: os.environ.get(f"MUTIRAO_MODEL_{role.upper()}") for role in (names.DEVELOPER, "qa", "leads")}
    by_role = {role: name for role, name in variables.items() if name} | by_role
    if not (default := (default or "").strip()) and app.home.exists:
        stored: dict[str, str] = {}
        with app.db.read() as tx, suppress(UsageError):
            stored = dict(find_project(tx, repo).settings.models) if repo else {}
        default, by_role = stored.pop("default", "") or default_model(app), stored | by_role
    if not default:
        raise UsageError(
            "No model is set. Pass --model or set MUTIRAO_MODEL, with the provider's key: anthropic:NAME and "
            "ANTHROPIC_API_KEY, openai:NAME and OPENAI_API_KEY, google:NAME and GOOGLE_API_KEY, openrouter:NAME and "
            "OPENROUTER_API_KEY, or ollama:NAME with none. Or choose one in the web app."
        )
    check_roles(by_role)
    if any(storable(name) != name for name in (default, *by_role.values())):
        raise UsageError("A model's name holds bytes that are not text.")
    return ModelChoice(default=default, by_role=by_role)


def check_roles(by_role: dict[str, str]) -> None:
    for role, name in by_role.items():
        if role not in ROLES or not name:
            problem = f"{role} is given no model" if role in ROLES else f"There is no role {role!r}"
            raise UsageError(f"{problem}. Write --role-model ROLE=MODEL with one of {', '.join(ROLES)}.")


def default_model(app: App) -> str:
    with app.db.read() as tx:
        stored = tx.find(Preference, "model")
    return stored.value if stored else os.environ.get("MUTIRAO_MODEL", "").strip()
