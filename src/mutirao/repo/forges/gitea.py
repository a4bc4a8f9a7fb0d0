"""Gitea, and Forgejo, which keeps its API."""

import re
from typing import Any
from urllib.parse import quote

from mutirao.core.errors import Failed
from mutirao.repo.forges.accounts import Account
from mutirao.repo.forges.api import Api, Refused, seconds
from mutirao.repo.forges.forge import FailedCheck, Forge, Issue, Labelling, PullRequest, Remark

_EVENT = re.compile(r" \((?:push|pull_request\w*)\)$")  # Actions adds it, so a check would not match the base's
_CANCELLED = "Has been cancelled"  # Actions reports such a job as a failure
_STYLES = {"allow_merge_commits": "merge", "allow_squash_merge": "squash", "allow_rebase": "rebase"}


class Gitea(Forge):
    def __init__(self, account: Account, path: str) -> None:
        self._api, self._repo = Api(f"{account.url}/api/v1", account.token), f"/repos/{path}"
        self._owner = path.partition("/")[0]

    async def user(self) -> str:
        return str((await self._api.get("/user"))["login"])

    async def can_write(self, user: str) -> bool:
        try:
            found = await self._api.get(f"{self._repo}/collaborators/{quote(user, '')}/permission", unless=(404,))
        except Refused as refusal:  # only the repository's administrators may ask that
            if refusal.status != 403:
                raise
            if await self._api.get(f"/orgs/{self._owner}", unless=(404,)):
                reason = "Gitea tells only a repository's administrators who may write to it."
                raise Failed("policy", reason, "Make the token's user one.") from None
            # An organisation's readers can be assigned too, but in a person's repository only its writers can.
            return any(one["login"] == user for one in await self._api.get(f"{self._repo}/assignees"))
        return bool(found) and found["permission"] in ("write", "admin", "owner")

    async def issue(self, number: int) -> Issue | None:
        found = await self._api.get(f"{self._repo}/issues/{number}", unless=(404,))
        return _issue(found) if found and not found.get("pull_request") else None

    async def labelled(self, label: str) -> list[Issue]:
        found = await self._api.pages(f"{self._repo}/issues", state="open", type="issues", labels=label, limit=50)
        # It ignores a label that it does not know, and lists every issue.
        wanted = (_issue(one) for one in found if any(given["name"] == label for given in one["labels"]))
        return sorted(wanted, key=lambda issue: issue.number)

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        """Its timeline does not show edits, so any later change counts as one."""
        events, page = list[Any](), 1
        while more := await self._api.get(f"{self._repo}/issues/{issue.number}/timeline", page=page, limit=50):
            events, page = events + more, page + 1
        added = [one for one in events if one["type"] == "label" and one["body"] == "1" and one["label"]]
        if not (last := next((one for one in reversed(added) if one["label"]["name"] == label), None)):
            return None
        at = seconds(last["created_at"])
        return Labelling(by=last["user"]["login"], at=at, edited_since=issue.updated_at > at)

    async def find_pull(self, branch: str) -> PullRequest | None:
        for one in await self._api.pages(f"{self._repo}/pulls", state="open", limit=50):
            if one["head"]["ref"] == branch and one["head"]["repo_id"] == one["base"]["repo_id"]:
                return _pull(one)
        return None

    async def pull(self, number: int) -> PullRequest:
        return _pull(await self._api.get(f"{self._repo}/pulls/{number}"))

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        return _pull(await self._api.post_once_ready(f"{self._repo}/pulls", _lacks_the_branch, **fields))

    async def describe_pull(self, number: int, title: str, body: str) -> None:
        await self._api.send("PATCH", f"{self._repo}/pulls/{number}", title=title, body=body)

    async def retarget_pull(self, number: int, base: str) -> None:
        await self._api.send("PATCH", f"{self._repo}/pulls/{number}", base=base)

    async def close_pull(self, number: int) -> None:
        await self._api.send("PATCH", f"{self._repo}/pulls/{number}", state="closed")

    async def merge_pull(self, number: int, commit: str) -> None:
        settings = await self._api.get(self._repo)
        style = next((style for name, style in _STYLES.items() if settings[name]), settings["default_merge_style"])
        path = f"{self._repo}/pulls/{number}/merge"
        await self._api.post_once_ready(path, _is_still_checking, Do=style, head_commit_id=commit)

    async def remarks(self, number: int) -> list[Remark]:
        found = [_remark(one, False) for one in await self._api.get(f"{self._repo}/issues/{number}/comments")]
        reviews, page = f"{self._repo}/pulls/{number}/reviews", 1
        while more := await self._api.get(reviews, page=page, limit=50):
            page += 1
            for review in (one for one in more if one["state"] in ("COMMENT", "REQUEST_CHANGES", "APPROVED")):
                if review["state"] != "APPROVED":
                    found.append(_remark(review | {"id": f"review-{review['id']}"}, True))
                if review["comments_count"]:
                    found += (_remark(one, True) for one in await self._api.get(f"{reviews}/{review['id']}/comments"))
        return [remark for remark in found if remark.author and remark.text.strip()]

    async def failed_checks(self, commit: str) -> list[FailedCheck]:
        latest = await self._api.pages(f"{self._repo}/commits/{commit}/status", within="statuses", limit=50)
        failed = (one for one in latest if one["status"] in ("failure", "error") and one["description"] != _CANCELLED)
        return [
            FailedCheck(name=_EVENT.sub("", one["context"]), detail=f"{one['description']} {one['target_url']}")
            for one in failed
        ]


def _lacks_the_branch(refusal: Refused) -> bool:
    return refusal.status == 404


def _is_still_checking(refusal: Refused) -> bool:
    return refusal.status == 405 and "try again later" in str(refusal)


def _issue(found: Any) -> Issue:
    return Issue(
        number=found["number"],
        title=found["title"],
        body=found["body"],
        author=found["user"]["login"],
        is_open=found["state"] == "open",
        updated_at=seconds(found["updated_at"]),
    )


def _pull(found: Any) -> PullRequest:
    return PullRequest(
        number=found["number"],
        url=found["html_url"],
        state="merged" if found["merged"] else found["state"],
        commit=found["head"]["sha"],
        base=found["base"]["ref"],
    )


def _remark(found: Any, in_review: bool) -> Remark:
    """Its own users, such as that of Actions, have ids below zero."""
    user, line = found["user"], found.get("position") or found.get("original_position")
    return Remark(
        id=str(found["id"]),
        author=user["login"] if user and user["id"] > 0 else "",
        text=found["body"],
        in_review=in_review,
        place=f"{found['path']}:{line}" if found.get("path") else "",
    )
