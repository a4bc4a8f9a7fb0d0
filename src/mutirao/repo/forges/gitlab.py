"""GitLab, hosted or one's own. Its merge requests are numbered apart from its issues."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from mutirao.core.errors import Failed
from mutirao.core.text import one_line
from mutirao.repo.forges.accounts import Account
from mutirao.repo.forges.api import DETAIL, Api, Refused, attempts, seconds
from mutirao.repo.forges.forge import FailedCheck, Forge, Issue, Labelling, PullRequest, Remark
from mutirao.repo.forges.logs import ending

_DEVELOPER = 30
_GHOST = "ghost"  # inherits what a deleted account wrote
_OPEN = ("opened", "locked")  # locked while it is being merged, which may still fail
_UNSETTLED = ("preparing", "unchecked", "checking", "approvals_syncing")
# An edit that also ticks a box is noted only as the tick.
_EDIT = re.compile(r"(<[^>]*>)*(changed the description|changed title|marked the (task|checklist item))")
_APPROVAL, _OBJECTIONS = "approved this merge request", ("requested changes", "left review comments")
_SAME_REVIEW = 10  # seconds between a review's summary and the note of its verdict


class GitLab(Forge):
    def __init__(self, account: Account, path: str) -> None:
        self._api, self._project = Api(f"{account.url}/api/v4", account.token), f"/projects/{quote(path, '')}"
        self._pulls = f"{self._project}/merge_requests"
        self._bots: dict[int, bool] = {}

    async def _list(self, path: str, **query: str) -> list[Any]:
        return await self._api.pages(self._project + path, within="", per_page=100, **query)

    async def user(self) -> str:
        return str((await self._api.get("/user"))["username"])

    async def can_write(self, user: str) -> bool:
        for one in await self._api.get("/users", username=user):
            if one["username"].casefold() == user.casefold():
                member = await self._api.get(f"{self._project}/members/all/{one['id']}", unless=(404,))
                is_active = bool(member) and member["state"] == member.get("membership_state", "active") == "active"
                return is_active and member["access_level"] >= _DEVELOPER
        return False

    async def issue(self, number: int) -> Issue | None:
        found = await self._api.get(f"{self._project}/issues/{number}", unless=(404,))
        return _issue(found) if found else None

    async def labelled(self, label: str) -> list[Issue]:
        found = await self._list("/issues", state="opened", labels=label, order_by="created_at", sort="asc")
        return [_issue(one) for one in found if label in one["labels"]]  # to it, "any" and "none" are not names

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        events = await self._list(f"/issues/{issue.number}/resource_label_events")
        added = [one for one in events if one["action"] == "add" and one["label"] and one["label"]["name"] == label]
        if not added:
            return None
        last = max(added, key=lambda one: one["id"])
        notes, at = await self._list(f"/issues/{issue.number}/notes"), seconds(last["created_at"])
        edits = (one for one in notes if one["system"] and _EDIT.match(one["body"]))
        since = [one for one in edits if max(seconds(one["created_at"]), seconds(one["updated_at"])) >= at]
        editors = tuple({_username(one["author"]) for one in since})
        return Labelling(by=_username(last["user"]), at=at, edited_since=bool(since), editors=editors)

    async def find_pull(self, branch: str) -> PullRequest | None:
        for one in await self._list("/merge_requests", state="all", source_branch=branch):
            if one["state"] in _OPEN and one["source_project_id"] == one["target_project_id"]:
                return await self._prepared(one)
        return None

    async def pull(self, number: int) -> PullRequest:
        return await self._prepared(await self._api.get(f"{self._pulls}/{number}"))

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {"source_branch": branch, "target_branch": base, "title": title, "description": _inert(body)}
        return await self._prepared(await self._api.post_once_ready(self._pulls, _lacks_the_branch, **fields))

    async def _prepared(self, found: Any) -> PullRequest:
        """A new one may not know its commit yet."""
        found = await self._until(found, lambda one: one["sha"] or one["state"] not in _OPEN)
        return PullRequest(
            number=found["iid"],
            url=found["web_url"],
            state="open" if found["state"] in _OPEN else found["state"],
            commit=found["sha"] or "",
            base=found["target_branch"],
        )

    async def _until(self, found: Any, is_settled: Callable[[Any], object]) -> Any:
        if not is_settled(found):
            async for _ in attempts():
                if is_settled(found := await self._api.get(f"{self._pulls}/{found['iid']}")):
                    break
        return found

    async def describe_pull(self, number: int, title: str, body: str) -> None:
        await self._api.send("PUT", f"{self._pulls}/{number}", title=title, description=_inert(body))

    async def retarget_pull(self, number: int, base: str) -> None:
        await self._api.send("PUT", f"{self._pulls}/{number}", target_branch=base)

    async def close_pull(self, number: int) -> None:
        await self._api.send("PUT", f"{self._pulls}/{number}", state_event="close")

    async def merge_pull(self, number: int, commit: str) -> None:
        squash = (await self._api.get(self._project)).get("squash_option") == "always"
        async for _ in attempts():
            found = await self._api.get(f"{self._pulls}/{number}")
            if not await self._is_catching_up(found, commit):
                break
        try:
            merged = await self._api.send("PUT", f"{self._pulls}/{number}/merge", sha=commit, squash=squash)
        except Refused as refusal:
            if refusal.status == 401:  # the token was good a moment ago
                reason = f"GitLab does not let the token's user merge into {found['target_branch']}."
                raise Failed("policy", reason, "Merge it yourself, or allow that on the protected branch.") from None
            if refusal.status in (405, 406, 422):  # these do not say why
                reason = f"{refusal.failure.reason} Its status is {found.get('detailed_merge_status', 'unknown')}."
                raise Refused(refusal.status, reason, refusal.failure.advice) from None
            raise
        merged = await self._until(merged, lambda one: one["state"] != "locked")
        if merged["state"] != "merged":
            said = one_line(merged.get("merge_error") or f"it is {merged['state']}", 300)
            raise Failed("policy", f"GitLab has not merged !{number} ({said}).", "Look at it there, then try again.")

    async def _is_catching_up(self, found: Any, commit: str) -> bool:
        """After a push it needs a moment to move the merge request, and to see whether it can be merged."""
        if found["state"] != "opened":
            return False
        if found["sha"] == commit:
            return found.get("detailed_merge_status") in _UNSETTLED
        branch = quote(found["source_branch"], "")
        tip = await self._api.get(f"{self._project}/repository/branches/{branch}", unless=(404,))
        return bool(tip) and tip["commit"]["id"] == commit

    async def remarks(self, number: int) -> list[Remark]:
        threads = await self._list(f"/merge_requests/{number}/discussions")
        notes = sorted((note for thread in threads for note in thread["notes"]), key=lambda note: note["id"])
        verdicts = _verdicts(notes)
        return [
            _remark(note, in_review=bool(note["type"]) or note["id"] in verdicts)
            for note in notes
            if not note["system"] and verdicts.get(note["id"]) != _APPROVAL and await self._is_person(note["author"])
        ]

    async def _is_person(self, user: Any) -> bool:
        """Only a user's own record says whether it is a bot, and those are rationed."""
        if _username(user) == _GHOST:
            return False
        if user["id"] not in self._bots:
            found = await self._api.get(f"/users/{user['id']}", unless=(404,))
            self._bots[user["id"]] = bool(found and found.get("bot"))
        return not self._bots[user["id"]]

    async def failed_checks(self, commit: str) -> list[FailedCheck]:
        tested = (commit, *await self._trial_merges(commit))
        runs = [*await self._list(f"/repository/commits/{sha}/statuses") for sha in tested]
        latest = {one["name"]: one for one in sorted(runs, key=lambda one: one["id"])}  # of several pipelines
        failed = (one for one in latest.values() if one["status"] == "failed" and not one["allow_failure"])
        return [FailedCheck(name=one["name"], detail=await self._detail(one)) for one in failed]

    async def _trial_merges(self, commit: str) -> list[str]:
        """A merged results pipeline runs on a merge with the target, and reports on that commit alone."""
        found = []
        for one in await self._list(f"/repository/commits/{commit}/merge_requests"):
            if one["state"] in _OPEN and one["sha"] == commit:
                pipeline = (await self._api.get(f"{self._pulls}/{one['iid']}")).get("head_pipeline")
                if pipeline and pipeline["sha"] != commit:
                    merge = await self._api.get(f"{self._project}/repository/commits/{pipeline['sha']}", unless=(404,))
                    if merge and commit in merge["parent_ids"]:  # or it is left from an earlier push
                        found.append(pipeline["sha"])
        return found

    async def _detail(self, status: Any) -> str:
        """A job's status has the job's id. One from another service has no log."""
        log = await self._api.log(f"{self._project}/jobs/{status['id']}/trace")
        log = re.sub(r"section_(start|end):[0-9]+:\S+\r|\r", "", log).strip()
        return "\n".join(filter(None, (status["description"], ending(log, DETAIL), status["target_url"])))


def _inert(body: str) -> str:
    """GitLab would run a line such as /merge or /approve with our token. It ignores carriage returns."""
    return re.sub(r"(?m)^\r*/", " /", body)


def _verdicts(notes: list[Any]) -> dict[int, str]:
    """A review's summary is stored as a plain comment, and only the system note just after it tells them apart."""
    verdicts, last_comments = {}, {}
    for note in notes:
        author = _username(note["author"])
        if not note["system"] and not note["type"]:
            last_comments[author] = note
        elif note["system"] and note["body"] in (_APPROVAL, *_OBJECTIONS):
            summary = last_comments.pop(author, None)
            if summary and seconds(note["created_at"]) - seconds(summary["created_at"]) <= _SAME_REVIEW:
                verdicts[summary["id"]] = note["body"]
    return verdicts


def _username(user: Any) -> str:
    return str(user["username"]) if user else _GHOST


def _lacks_the_branch(refusal: Refused) -> bool:
    return refusal.status in (400, 422) and "does not exist" in str(refusal)


def _issue(found: Any) -> Issue:
    return Issue(
        number=found["iid"],
        title=found["title"],
        body=found["description"] or "",
        author=_username(found["author"]),
        is_open=found["state"] == "opened",
        updated_at=seconds(found["updated_at"]),
    )


def _remark(note: Any, in_review: bool) -> Remark:
    position = note.get("position") or {}
    place = (position.get("new_path"), position.get("new_line") or position.get("old_line"))
    return Remark(
        id=str(note["id"]),
        author=note["author"]["username"],
        text=note["body"],
        in_review=in_review,
        place=":".join(str(part) for part in place if part),
    )
