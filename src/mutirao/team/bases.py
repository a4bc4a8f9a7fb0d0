"""Reading a base commit, and proving its setup and check before any model is paid."""

from dataclasses import dataclass, replace

from mutirao.actions import dependencies
from mutirao.core import events as ev
from mutirao.core.changes import is_manifest
from mutirao.core.checks import describe_base
from mutirao.core.detection import FILES_TO_READ, detect
from mutirao.core.errors import Failed
from mutirao.core.project import Recipe
from mutirao.core.states import DELIVERED
from mutirao.core.text import clip, fingerprint, storable
from mutirao.repo.knowledge import Knowledge
from mutirao.repo.mirror import SUBMODULE, Mirror
from mutirao.store import runs
from mutirao.store.rows import Base, Baseline, Project, Task
from mutirao.store.runs import Run
from mutirao.store.tables import tasks
from mutirao.store.transaction import Transaction
from mutirao.team import briefs
from mutirao.team.checking import run_check
from mutirao.team.introductions import introduce
from mutirao.team.team import Team

_BARE = "the check was not run, since the project's commands are newer than that commit"


@dataclass(frozen=True)
class Survey:
    base: Base
    kind: str
    notes: tuple[str, ...]


async def survey(mirror: Mirror, project: Project, commit: str) -> Survey:
    settings = project.settings
    entries = await mirror.entries(commit)
    wanted = [name for name in FILES_TO_READ if name in entries]
    contents = await mirror.read([f"{commit}:{name}" for name in wanted])
    files = {name: (data or b"").decode("utf-8-sig", "replace") for name, data in zip(wanted, contents, strict=True)}
    introduction = await introduce(Knowledge(mirror, commit, entries))
    detected = detect(entries, files)
    recipe = Recipe(
        setup=detected.setup if settings.setup is None else settings.setup,
        check=detected.check if settings.check is None else settings.check,
        services=settings.services,
        env=settings.env,
        setup_secrets=() if settings.setup_is_proposed or settings.on_runner else settings.setup_secrets,
        timeout=settings.command_timeout,
        asks_for_hosts=settings.setup_is_proposed,
    )
    manifests = [(path, entry.blob) for path, entry in entries.items() if is_manifest(path, recipe.setup)]
    bare = settings.commands_need is not None
    base = Base(
        id=fingerprint(project.id, commit, recipe, settings.start, bare),
        bare=bare,
        project_id=project.id,
        commit=commit,
        recipe=recipe,
        dependencies=fingerprint(replace(recipe, check="", services="", timeout=0), manifests),
        context=storable(
            briefs.project_context(recipe, settings.start, None if bare else entries, introduction.sections)
        ),
    )
    notes = {
        "Submodules are not checked out: agents see them as empty folders.": any(
            entry.mode == SUBMODULE for entry in entries.values()
        ),
        "Git LFS files are not fetched: agents see their pointers.": "filter=lfs" in files.get(".gitattributes", ""),
    }
    return Survey(base, detected.kind, (*introduction.notes, *(note for note, applies in notes.items() if applies)))


def for_reading(base: Base) -> Base:
    """The same commit with no commands, so that nothing need be set up before a lead looks at it."""
    return replace(base, id=fingerprint(base.id), recipe=Recipe(), dependencies="", bare=False, ready=True, used_at=0)


def register(tx: Transaction, base: Base, session_id: str) -> Base:
    """Store the base, and see that it is being prepared unless it already has been."""
    known = tx.find(Base, base.id)
    base = tx.update(known, used_at=base.used_at, context=base.context) if known else tx.insert(base)
    if not base.ready:
        runs.prepare(tx, base, session_id)
    return base


def doubt_if_red(tx: Transaction, base_id: str) -> None:
    """A test that failed on the base by chance would excuse its failing for good, so a new run tries again."""
    baseline = tx.find(Baseline, base_id)
    in_use = tx.select(Task, tasks.c.base_id == base_id, tasks.c.state.not_in(DELIVERED), limit=1)
    if baseline and baseline.run.exit_code and not in_use:
        tx.delete(baseline)
        tx.update(tx.get(Base, base_id), ready=False)


def describe(tx: Transaction, base_id: str) -> str:
    if tx.get(Base, base_id).bare:
        return _BARE
    baseline = tx.find(Baseline, base_id)
    return describe_base(baseline.run if baseline else None)


async def prepare(team: Team, run: Run) -> None:
    with run.db.read() as tx:
        base = tx.get(Base, run.row.base_id)
    check = base.recipe.check
    await dependencies.on_base(run, base)
    result = await run_check(await team.copy(run, base, base.commit, base.commit)) if check and not base.bare else None
    advice = "Give another command with `mutirao config --check CMD` (or `--setup CMD`), then resume the task."
    if result and result.exit_code is None:
        raise Failed(
            "code", f"The check (`{check}`) did not finish on the base within {base.recipe.timeout} s.", advice
        )
    if result and result.exit_code == 127 and "not found" in result.output:
        raise Failed(
            "infra", f"The check (`{check}`) cannot run in the sandbox: {clip(result.output.strip(), 400)}", advice
        )
    with run.transaction() as tx:
        if result:
            tx.insert(Baseline(base_id=base.id, run=result))
        tx.update(base, ready=True)
        tx.emit(run.source, ev.BaseReady(base.commit, describe(tx, base.id)))
        runs.finish(tx, run.row)
