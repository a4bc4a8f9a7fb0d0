"""A sample repository and task for the scripted model."""

import json
import tempfile
from pathlib import Path

from mutirao.agent.model import SCRIPTED
from mutirao.agent.scripted import load_script
from mutirao.core.images import Backend
from mutirao.core.permissions import Permissions
from mutirao.core.project import ModelChoice
from mutirao.repo.git import Git
from mutirao.sandbox.bubblewrap import is_installed
from mutirao.service.app import App
from mutirao.service.intake import Request
from mutirao.service.projects import Changes


async def stage(app: App, name: str, sandbox: Backend | None = None, image: str | None = None) -> Request:
    """Under bubblewrap where there is no other wish, since a demo should need no network."""
    script = load_script(name)
    (demos := app.db.home.root / "demos").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=demos), script["name"])
    sandbox = sandbox or app.home.sandbox or ("bubblewrap" if is_installed() and not image else None)
    where = Changes.read(sandbox=sandbox, image=image).settings
    models = ModelChoice(default=SCRIPTED + name)
    if "idea" in script:
        return Request(text=script["idea"], repo=str(folder), models=models, changes=Changes(settings=where))
    for path, content in script["files"].items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content)
    identity = {f"GIT_{who}_{field}": "demo" for who in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    git = Git(folder, identity)
    await git("init", "--quiet", "--initial-branch=main")
    await git("add", ".")
    await git("commit", "--quiet", "--message=Start")
    permissions = Permissions.parse(json.dumps(script["permissions"]).encode(), name)
    if "backlog" in script:
        folder.with_name("backlog.md").write_text(script["backlog"])
    return Request(
        text=script.get("task"),
        backlog=folder.with_name("backlog.md") if "backlog" in script else None,
        repo=str(folder),
        models=models,
        changes=Changes(settings={"setup": "", "check": script["check"], **where}, permissions=permissions),
    )
