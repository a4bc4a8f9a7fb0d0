"""What setup leaves behind, prepared once and then copied into each tree.

Setup runs with the open network, and any secrets, on the base commit alone. A commit that changes what
setup depends on gets it run again on top of that, with only the hosts that it used there. A setup that
an agent proposed gets no secret, and asks for each host.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from posixpath import dirname, splitext

from mutirao.actions import sandboxes
from mutirao.actions.network import Network
from mutirao.actions.proposals import performing
from mutirao.core.actions import Action
from mutirao.core.changes import is_manifest
from mutirao.core.errors import Failed
from mutirao.core.text import fingerprint, listing
from mutirao.repo.mirror import Mirror
from mutirao.repo.trees import Tree
from mutirao.store import vault
from mutirao.store.rows import Approval, Base
from mutirao.store.runs import Run
from mutirao.store.tables import approvals

_FOR_SETUP = "for setup"


def is_ready(run: Run, base: Base) -> bool:
    return not base.recipe.setup or (run.folder.prepared / base.dependencies).exists()


async def on_base(run: Run, base: Base) -> Tree | None:
    """None also where setup needs files that a bare base lacks. A person's own is tried there once, as it may not."""
    recipe = base.recipe
    if not recipe.setup:
        return None
    prepared = _tree(run, base)
    if not prepared.exists() and not (base.bare and (base.ready or recipe.asks_for_hosts)):
        if missing := [name for name in recipe.setup_secrets if name not in vault.inherited()]:
            reason = f"Setup needs {listing(missing)} in the engine's environment."
            raise Failed("infra", reason, "Set that, then resume.")
        with suppress(*([sandboxes.CommandFailed] if base.bare else [])):
            await _prepare(run, base, prepared, base.commit, None, _approved_hosts(run, everyones=False))
    return prepared if prepared.exists() else None


async def for_commit(run: Run, base: Base, commit: str, gated: str) -> Tree | None:
    """`gated` is the latest commit beneath `commit` that no agent can still be shaping."""
    prepared = await on_base(run, base) or await _without_base(run, base, commit, gated)
    if prepared is None or not (changed := await _inputs_changed(prepared, base, prepared.setup.commit, commit)):
        return prepared
    # Setup runs a commit's own code, so what an unjudged commit prepared serves no other commit.
    unjudged = bool(await _inputs_changed(prepared, base, gated, commit))
    source, key = (commit, commit[:20]) if unjudged else (gated, fingerprint(prepared.folder.name, changed))
    updated = _tree(run, base, key)
    if not updated.exists():
        hosts = [*prepared.setup.hosts, *_approved_hosts(run, everyones=not unjudged)]
        await _prepare(run, base, updated, source, prepared, hosts)
    os.utime(updated.folder)  # it is kept for as long as it keeps being used
    return updated


async def _without_base(run: Run, base: Base, commit: str, gated: str) -> Tree | None:
    """The first commit to have the files that setup needs stands in for a base that lacks them."""
    if not base.recipe.setup or commit == base.commit:
        return None
    unjudged = gated == base.commit or run.row.task_id == run.project.settings.commands_need
    changed = await Mirror(run.folder.mirror).changed_entries(base.commit, gated)
    manifests = {path: entry.blob for path, entry in changed.items() if is_manifest(path, base.recipe.setup)}
    prepared = _tree(run, base, commit[:20] if unjudged else fingerprint(manifests))
    if not prepared.exists():
        hosts = _approved_hosts(run, everyones=not unjudged)
        await _prepare(run, base, prepared, commit if unjudged else gated, None, hosts)
    os.utime(prepared.folder)
    return prepared


def _tree(run: Run, base: Base, *key: str) -> Tree:
    return sandboxes.tree_at(run.project, run.folder.prepared / "-".join((base.dependencies, *key)))


async def _prepare(run: Run, base: Base, result: Tree, commit: str, earlier: Tree | None, hosts: list[str]) -> None:
    recipe = base.recipe
    trusted = earlier is None and commit == base.commit and not recipe.asks_for_hosts
    secrets = {name: os.environ[name] for name in recipe.setup_secrets} if trusted else {}
    while True:
        network = Network(run, hosts=hosts, any_name=trusted)
        try:
            with performing(run, "setup" if earlier else "base-setup", Action("terminal", recipe.setup)):
                async with _drafting(result, commit, earlier) as draft:
                    await _set_up(draft, base, commit, network, secrets)
            return
        except sandboxes.CommandFailed:
            # A person's own command approves whatever it asks, and these are hosts that they have not seen.
            if not ((recipe.asks_for_hosts or base.bare) and network.wanted) or run.attended_by:
                raise
        wanted = " ".join(sorted(network.wanted))
        with performing(run, f"hosts:{wanted}", Action("network", wanted, {_FOR_SETUP: recipe.setup})):
            hosts = [*hosts, *network.wanted]


async def _inputs_changed(prepared: Tree, base: Base, old: str, new: str) -> dict[str, str]:
    """The changed manifests, and the changed sources of anything that setup built."""
    if old == new:
        return {}
    # Without its secrets setup could not be repeated for every change of a source file.
    read = set() if base.recipe.setup_secrets else set(prepared.setup.read)
    kinds = {(dirname(path), splitext(path)[1]) for path in read if not is_manifest(path, base.recipe.setup)}
    return {
        path: entry.blob
        for path, entry in (await prepared.mirror.changed_entries(old, new)).items()
        if is_manifest(path, base.recipe.setup)
        or path in read
        or (entry.is_new and (dirname(path), splitext(path)[1]) in kinds)
    }


def _approved_hosts(run: Run, *, everyones: bool) -> list[str]:
    """Hosts that a person opened to setup, or to a developer whose dependency the gates must then install."""
    with run.db.read() as tx:
        granted = tx.select(Approval, approvals.c.project_id == run.project.id, approvals.c.state == "approved")
    return [
        host
        for approval in granted
        if (action := approval.action) and action.type == "network"
        if everyones or _FOR_SETUP in action.details or (approval.task_id and approval.task_id == run.row.task_id)
        for host in action.subject.split()
    ]


@asynccontextmanager
async def _drafting(result: Tree, commit: str, earlier: Tree | None) -> AsyncIterator[Tree]:
    draft = result.draft()
    try:
        await draft.create(commit, head=commit, branch="main", dependencies=earlier)
        yield draft
        await draft.become(result)
    finally:
        await draft.remove()


async def _set_up(draft: Tree, base: Base, commit: str, network: Network, secrets: dict[str, str]) -> None:
    recipe = base.recipe
    async with sandboxes.briefly(draft, network, recipe.env | secrets) as sandbox:
        # Enough is kept that no secret is cut in two near the ends, which are all that is shown.
        result = await sandbox.run(recipe.setup, recipe.timeout, keep=1 << 20)
    # The longest line stands for a secret of several, whose others, such as "}", are in any file.
    marks = [mark for value in secrets.values() if (mark := max(map(str.strip, value.splitlines()), key=len))]
    if not result.ok:
        output = sandboxes.output_of(result, network, "setup")
        lines = [line.strip() for value in secrets.values() for line in value.splitlines() if len(line.strip()) > 7]
        for text in sorted({*secrets.values(), *marks, *lines}, key=len, reverse=True):
            output = output.replace(text, "[secret]")
        where = "the base commit" if commit == base.commit else "a clean checkout of the change"
        headline = f"Setup (`{recipe.setup}`) {'timed out' if result.timed_out else 'failed'} on {where}"
        output = output.strip() or f"It printed nothing, and its exit status was {result.exit_code}."
        raise sandboxes.CommandFailed("setup", headline, output)
    reached = [host for host, decision in network.take().items() if decision.verdict == "allow"]
    await draft.reduce_to_dependencies(commit, reached)
    if marks and (file := await draft.holds(marks)):
        raise Failed("policy", f"Setup left a secret in {file}, where agents could read it.", "Have setup delete it.")
