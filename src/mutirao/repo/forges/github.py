"""GitHub: github.com, an enterprise on ghe.com, and Enterprise Server."""

import re
from typing import Any
from urllib.parse import quote, urlsplit

from mutirao.core.errors import Failed
from mutirao.core.text import clip, one_line
from mutirao.repo.forges.accounts import Account
from mutirao.repo.forges.api import DETAIL, Api, Refused, attempts, seconds
from mutirao.repo.forges.forge import FailedCheck, Forge, Issue, Labelling, PullRequest, Remark
from mutirao.repo.forges.logs import ending

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28", "User-Agent": "mutirao"}
_METHODS = {"allow_merge_commit": "merge", "allow_squash_merge": "squash", "allow_rebase_merge": "rebase"}
_LAST_EDIT = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt } }
}"""
_OTHER_WAY = re.compile("not allowed|must not contain merge commits")  # the second is for a linear history
_FAILED = ("failure", "timed_out")
_GHOST = "ghost"  # stands for a deleted account, where that is not null


def api_addresses(url: str) -> tuple[str, str]:
    """That of REST, and that of GraphQL."""
    host = urlsplit(url).netloc
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}", f"https://api.{host}/graphql"
    return f"{url}/api/v3", f"{url}/api/graphql"


class GitHub(Forge):
    def __init__(self, account: Account, path: str) -> None:
        rest, self._graphql = api_addresses(account.url)
        self._api, self._repo = Api(rest, account.token, _HEADERS), f"/repos/{path}"
        self._owner, _, self._name = path.partition("/")

    async def _list(self, path: str, within: str = "", **query: str) -> list[Any]:
        return await self._api.pages(self._repo + path, within=within, per_page=100, **query)

    async def _query(self, query: str, **variables: object) -> Any:
        answer = await self._api.send("POST", self._graphql, query=query, variables=variables)
        if errors := answer.get("errors"):  # these come with a 200
            said = one_line(" ".join(error["message"] for error in errors), 300)
            raise Failed("infra", f"GitHub refused a query ({said}).", "Check the token's access, then try again.")
        return answer["data"]

    async def user(self) -> str:
        """REST does not tell an app's token, such as that of Actions, whose it is."""
        found = await self._api.get("/user", unless=(403,)) or (await self._query("{ viewer { login } }"))["viewer"]
        return str(found["login"])

    async def can_write(self, user: str) -> bool:
        found = await self._api.get(f"{self._repo}/collaborators/{quote(user, '')}/permission", unless=(404,))
        return bool(found) and found["permission"] in ("write", "admin")

    async def issue(self, number: int) -> Issue | None:
        found = await self._api.get(f"{self._repo}/issues/{number}", unless=(404, 410))
        return _issue(found) if found and "pull_request" not in found else None

    async def labelled(self, label: str) -> list[Issue]:
        narrower = {} if "," in label else {"labels": label}  # a comma would make it two labels
        found = await self._list("/issues", state="open", sort="created", direction="asc", **narrower)
        issues = (one for one in found if "pull_request" not in one)
        return [_issue(one) for one in issues if any(_is_label(given, label) for given in one["labels"])]

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        events = await self._list(f"/issues/{issue.number}/events")
        added = [one for one in events if one["event"] == "labeled" and _is_label(one["label"], label)]
        if not added:
            return None
        last = max(added, key=lambda one: (seconds(one["created_at"]), one["id"]))
        found = await self._query(_LAST_EDIT, owner=self._owner, name=self._name, number=issue.number)
        edits = [one["created_at"] for one in events if one["event"] == "renamed"]
        edits.append(found["repository"]["issue"]["lastEditedAt"])
        at = seconds(last["created_at"])
        # Its times are whole seconds, so an edit in the same one may have come after.
        return Labelling(by=_login(last["actor"]), at=at, edited_since=any(seconds(e) >= at for e in edits if e))

    async def find_pull(self, branch: str) -> PullRequest | None:
        for one in await self._list("/pulls", state="open", head=f"{self._owner}:{branch}"):
            # An organisation can own a fork of its own repository, and a deleted fork is null.
            if one["head"]["ref"] == branch and (one["head"]["repo"] or {}).get("id") == one["base"]["repo"]["id"]:
                return _pull(one)
        return None

    async def pull(self, number: int) -> PullRequest:
        return _pull(await self._api.get(f"{self._repo}/pulls/{number}"))

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        return _pull(
            await self._api.send("POST", f"{self._repo}/pulls", head=branch, base=base, title=title, body=body)
        )

    async def describe_pull(self, number: int, title: str, body: str) -> None:
        await self._api.send("PATCH", f"{self._repo}/pulls/{number}", title=title, body=body)

    async def retarget_pull(self, number: int, base: str) -> None:
        await self._api.send("PATCH", f"{self._repo}/pulls/{number}", base=base)

    async def close_pull(self, number: int) -> None:
        await self._api.send("PATCH", f"{self._repo}/pulls/{number}", state="closed")

    async def merge_pull(self, number: int, commit: str) -> None:
        settings = await self._api.get(self._repo)
        methods = [method for name, method in _METHODS.items() if settings.get(name, True)] or ["merge"]
        async for _ in attempts():
            if not await self._is_catching_up(number, commit):
                break
        for method in methods:
            try:
                await self._api.send("PUT", f"{self._repo}/pulls/{number}/merge", sha=commit, merge_method=method)
                return
            except Refused as refusal:  # a branch's rules can forbid what the repository allows
                if refusal.status != 405 or not _OTHER_WAY.search(str(refusal)) or method == methods[-1]:
                    raise

    async def _is_catching_up(self, number: int, commit: str) -> bool:
        """After a push it needs a moment to move the pull request, and to see whether it can be merged."""
        found = await self._api.get(f"{self._repo}/pulls/{number}")
        if found["state"] != "open":
            return False
        if found["head"]["sha"] == commit:
            return found["mergeable"] is None
        tip = await self._api.get(f"{self._repo}/git/ref/heads/{quote(found['head']['ref'])}", unless=(404,))
        return bool(tip) and tip["object"]["sha"] == commit

    async def remarks(self, number: int) -> list[Remark]:
        comments = await self._list(f"/issues/{number}/comments")
        on_lines = await self._list(f"/pulls/{number}/comments")
        reviews = await self._list(f"/pulls/{number}/reviews")
        published = {None, *(one["id"] for one in reviews if one["state"] != "PENDING")}
        found = [
            *(("comment", one) for one in comments),
            *(("review", one) for one in reviews if one["state"] in ("COMMENTED", "CHANGES_REQUESTED")),
            *(("line", one) for one in on_lines if one["pull_request_review_id"] in published),
        ]
        return [
            _remark(kind, one) for kind, one in found if _is_person(one["user"]) and (one.get("body") or "").strip()
        ]

    async def failed_checks(self, commit: str) -> list[FailedCheck]:
        runs = [one for one in await self._latest_runs(commit) if one["conclusion"] in _FAILED]
        failed = [FailedCheck(name=one["name"], detail=await self._detail(one)) for one in runs]
        for one in await self._list(f"/commits/{commit}/status", "statuses"):
            if one["state"] in ("failure", "error"):
                failed.append(FailedCheck(name=one["context"], detail=_lines(one["description"], one["target_url"])))
        return failed

    async def _latest_runs(self, commit: str) -> list[Any]:
        """Check runs, or the jobs of Actions for a fine-grained token, which cannot be given access to checks."""
        workflows = await self._if_allowed("/actions/runs", "workflow_runs", head_sha=commit)
        newest = {(one["workflow_id"], one["event"]): one for one in sorted(workflows or [], key=lambda one: one["id"])}
        try:
            runs = await self._list(f"/commits/{commit}/check-runs", "check_runs", filter="latest")
        except Refused as refusal:
            if refusal.status != 403 or workflows is None:
                raise
            jobs = [await self._list(f"/actions/runs/{one['id']}/jobs", "jobs") for one in newest.values()]
            return [*some for some in jobs]
        # "latest" holds within one suite. A workflow that is started again gets another, and two may share job names.
        outdated = {one["check_suite_id"] for one in workflows or [] if one not in newest.values()}
        return [one for one in runs if (one["check_suite"] or {}).get("id") not in outdated]

    async def _if_allowed(self, path: str, within: str = "", **query: str) -> list[Any] | None:
        try:
            return await self._list(path, within, **query)
        except Refused as refusal:
            if refusal.status not in (403, 404):
                raise
            return None

    async def _detail(self, run: Any) -> str:
        output, notes, log = run.get("output") or {}, [], ""
        if output.get("annotations_count"):
            found = await self._api.get(f"{self._repo}/check-runs/{run['id']}/annotations", per_page=100)
            failures = (one for one in found if one["annotation_level"] == "failure")
            notes = [f"{one['path']}:{one['start_line']}: {one['message'] or one['title']}" for one in failures]
        if "run_id" in run or (run["app"] or {}).get("slug") == "github-actions":
            log = _up_to_the_error(await self._api.log(f"{self._repo}/actions/jobs/{run['id']}/logs"))
        said = _lines(output.get("title"), output.get("summary"), output.get("text"), *notes)
        return _lines(clip(said, DETAIL // 2), ending(log, DETAIL // 2), run["html_url"])


def _up_to_the_error(log: str) -> str:
    """What follows is the runner's cleaning up."""
    lines = re.sub(r"(?m)^\ufeff?[0-9-]{10}T[0-9:.]+Z ", "", log).splitlines()
    last = max((index for index, line in enumerate(lines) if line.startswith("##[error]")), default=len(lines))
    return "\n".join(lines[: last + 1])


def _lines(*parts: str | None) -> str:
    return "\n".join(filter(None, parts))


def _is_label(found: Any, label: str) -> bool:
    name: str = found if isinstance(found, str) else found["name"]
    return name.casefold() == label.casefold()


def _login(user: Any) -> str:
    return str(user["login"]) if user else _GHOST


def _is_person(user: Any) -> bool:
    return _login(user) != _GHOST and user["type"] != "Bot"


def _issue(found: Any) -> Issue:
    return Issue(
        number=found["number"],
        title=found["title"],
        body=found.get("body") or "",
        author=_login(found["user"]),
        is_open=found["state"] == "open",
        updated_at=seconds(found["updated_at"]),
    )


def _pull(found: Any) -> PullRequest:
    return PullRequest(
        number=found["number"],
        url=found["html_url"],
        state="merged" if found["merged_at"] else found["state"],
        commit=found["head"]["sha"],
        base=found["base"]["ref"],
    )


def _remark(kind: str, found: Any) -> Remark:
    """Each kind has its own ids. `line` is null once a push has changed it, and for a comment on a whole file."""
    place = (found.get("path"), found.get("line") or found.get("original_line"))
    return Remark(
        id=f"{kind}-{found['id']}",
        author=found["user"]["login"],
        text=found["body"],
        in_review=kind != "comment",
        place=":".join(str(part) for part in place if part),
    )
