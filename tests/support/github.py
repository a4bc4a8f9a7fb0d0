"""A stand-in for GitHub Enterprise Server, after its published REST and GraphQL descriptions."""

import time

from support.stand_in import PEOPLE, Reply, StandIn, route

_PERMISSIONS = {"maintainer": "admin", "robot": "write"}
_METHODS = {"merge": "allow_merge_commit", "squash": "allow_squash_merge", "rebase": "allow_rebase_merge"}


def _error(status, message, **more):
    return Reply(status, {"message": message, "documentation_url": "https://docs.github.com/rest", **more})


def _invalid(**error):
    return _error(422, "Validation Failed", errors=[{"resource": "PullRequest", **error}])


def _time(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _user(name):
    """None is a deleted account."""
    if name == "some-bot":
        return {"login": "some-bot[bot]", "id": 99, "type": "Bot"}
    return name and {"login": name, "id": PEOPLE.index(name) + 1, "type": "User"}


class GitHubRepo(StandIn):
    kind, path = "github", "maintainer/project"
    unauthorized, not_found = _error(401, "Bad credentials"), _error(404, "Not Found")
    forbidden = _error(403, "Resource not accessible by personal access token")

    def __init__(self, folder):
        super().__init__(folder)
        self.env = {"GH_HOST": self.url, "GH_ENTERPRISE_TOKEN": self.token}
        self.methods, self.methods_of_branch = set(_METHODS), set(_METHODS)
        self.may_read_checks, self.needs_linear_history, self.jobs = True, False, []

    def _shorten(self, path):
        return path.replace(f"/api/v3/repos/{self.path}", "/repo", 1)

    def _next_number(self, _):
        return len(self.issues) + len(self.pull_requests) + 1

    def comment(self, who, number, text):
        self._remark(who, number, text, kind="comment")

    def review(self, who, number, text, *lines, state="CHANGES_REQUESTED"):
        with self._lock:
            review = self._remark(who, number, text, kind="review", state=state)
            for path, line, body in lines:
                self._remark(who, number, body, kind="line", review=review.id, path=path, line=line)

    def approve(self, who, number, text):
        self.review(who, number, text, state="APPROVED")

    def report(self, commit, name, state, description):
        status = {"id": next(self._ids), "context": name, "state": state, "description": description}
        self.statuses.append((commit, status | {"target_url": None}))

    def run_job(self, commit, workflow, name, conclusion, log_at=None, annotations=()):
        """A new run of a workflow of Actions, with one job. Its log is kept at the address `log_at`."""
        job = {"id": next(self._ids), "name": name, "conclusion": conclusion, "head_sha": commit}
        job |= {"status": "completed" if conclusion else "in_progress", "html_url": f"{self.url}/runs/{job['id']}"}
        run = {"id": next(self._ids), "workflow_id": workflow, "event": "push", "check_suite_id": next(self._ids)}
        self.jobs.append({"job": job, "run": run | {"head_sha": commit}, "log_at": log_at, "notes": annotations})

    @route("GET /api/v3/user")
    def _get_user(self, request):
        return _user("robot")

    @route("POST /api/graphql")
    def _graphql(self, request):
        if "viewer" in request.body["query"]:
            return {"data": {"viewer": {"login": "robot"}}}
        asked = request.body["variables"]
        if f"{asked['owner']}/{asked['name']}" != self.path or asked["number"] not in self.issues:
            message = f"Could not resolve to an Issue with the number of {asked['number']}."
            return {"data": {"repository": {"issue": None}}, "errors": [{"type": "NOT_FOUND", "message": message}]}
        edits = [_time(event.at) for event in self.issues[asked["number"]].events if event.what == "edited"]
        return {"data": {"repository": {"issue": {"lastEditedAt": max(edits, default=None)}}}}

    @route("GET /repo")
    def _get_repository(self, request):
        return {"id": 1} | {setting: method in self.methods for method, setting in _METHODS.items()}

    @route("GET /repo/collaborators/{name}/permission")
    def _get_permission(self, request, name):
        if name not in PEOPLE:
            return _error(404, f"{name} is not a user")
        return {"permission": _PERMISSIONS.get(name, "read"), "user": _user(name)}

    @route("GET /repo/git/ref/heads/{ref}")
    def _get_branch(self, request, branch):
        return (tip := self._tip(branch)) and {"ref": f"refs/heads/{branch}", "object": {"type": "commit", "sha": tip}}

    def _as_issue(self, number):
        if one := self.issues.get(number):
            own = {"user": _user(one.author), "state": "open" if one.is_open else "closed"}
            own["updated_at"] = _time(one.updated_at)
        elif one := self.pull_requests.get(number):
            own = {"user": _user("robot"), "state": "open" if one.state == "open" else "closed", "updated_at": _time(0)}
            own["pull_request"] = {"html_url": f"{self.url}/{self.path}/pull/{number}"}
        else:
            return None
        labels = [{"name": name} for name in one.labels]
        return {"number": number, "title": one.title, "body": one.body or None, "labels": labels, **own}

    @route("GET /repo/issues/{number}")
    def _get_issue(self, request, number):
        return self._as_issue(int(number))

    @route("GET /repo/issues")
    def _list_issues(self, request):
        wanted = set(filter(None, request.query.get("labels", "").lower().split(",")))
        numbers = sorted([*self.issues, *self.pull_requests], reverse=request.query.get("direction") != "asc")
        found = (one for one in map(self._as_issue, numbers) if request.query["state"] in (one["state"], "all"))
        return self._page(request, [one for one in found if wanted <= {x["name"].lower() for x in one["labels"]}])

    @route("GET /repo/issues/{number}/events")
    def _list_events(self, request, number):
        def shown(event):
            common = {"id": event.id, "event": event.what, "actor": _user(event.who), "created_at": _time(event.at)}
            if event.what == "labeled":
                return common | {"label": {"name": event.name, "color": "00aabb"}}
            return common | ({"rename": {"from": event.before, "to": event.after}} if event.what == "renamed" else {})

        issue = self.issues.get(int(number))
        return issue and self._page(request, [shown(event) for event in issue.events if event.what != "edited"])

    def _as_listed(self, pull):
        return {
            "number": pull.number,
            "html_url": f"{self.url}/{self.path}/pull/{pull.number}",
            "title": pull.title,
            "body": pull.body or None,
            "state": "open" if pull.state == "open" else "closed",
            "merged_at": _time(0) if pull.state == "merged" else None,
            "head": {"ref": pull.branch, "sha": self._head(pull), "repo": {"id": 2 if pull.from_fork else 1}},
            "base": {"ref": pull.base, "repo": {"id": 1}},
        }

    def _as_pull(self, pull):
        return self._as_listed(pull) | {"mergeable": True if pull.state == "open" and not pull.unready else None}

    @route("GET /repo/pulls")
    def _list_pulls(self, request):
        found = [self._as_listed(pull) for pull in reversed(self.pull_requests.values())]
        found = [one for one in found if request.query["head"] == f"maintainer:{one['head']['ref']}"]
        return self._page(request, [one for one in found if request.query["state"] in (one["state"], "all")])

    @route("GET /repo/pulls/{number}")
    def _get_pull(self, request, number):
        return (pull := self._look_at(number)) and self._as_pull(pull)

    @route("POST /repo/pulls")
    def _create_pull(self, request):
        fields = request.body
        if missing := [name for name in ("head", "base") if not self._tip(fields[name])]:
            return _invalid(field=missing[0], code="invalid")
        if self._open_from(fields["head"], fields["base"]):
            return _invalid(code="custom", message=f"A pull request already exists for maintainer:{fields['head']}.")
        return Reply(201, self._as_pull(self.add_pull(fields["head"], fields["base"], fields["title"], fields["body"])))

    @route("PATCH /repo/pulls/{number}")
    def _update_pull(self, request, number):
        if not (pull := self.pull_requests.get(int(number))):
            return None
        if "base" in request.body and (pull.state != "open" or not self._tip(request.body["base"])):
            return _invalid(field="base", code="invalid")
        self._head(pull)
        for name in ("title", "body", "base", *(["state"] if pull.state != "merged" else [])):
            setattr(pull, name, request.body.get(name, getattr(pull, name)))
        return self._as_pull(pull)

    @route("PUT /repo/pulls/{number}/merge")
    def _merge_pull(self, request, number):
        pull, method = self.pull_requests[int(number)], request.body.get("merge_method", "merge")
        if request.body.get("sha", self._head(pull)) != self._head(pull):
            return _error(409, "Head branch was modified. Review and try the merge again.")
        if method not in self.methods & self.methods_of_branch:
            what = "Merge commits" if method == "merge" else f"{method.title()} merges"
            return _error(405, f"{what} are not allowed on this repository.")
        if method == "merge" and self.needs_linear_history:
            return _error(405, "Repository rule violations found\n\nThis branch must not contain merge commits.\n\n")
        if pull.state != "open" or pull.unready or not self._try_merge(pull, method):
            return _error(405, "Pull Request is not mergeable")
        return {"sha": self._tip(pull.base), "merged": True, "message": "Pull Request successfully merged"}

    def _remarks(self, request, number, kind, more):
        found = (one for one in self.pull_requests[int(number)].remarks if one.kind == kind)
        return self._page(
            request, [{"id": one.id, "user": _user(one.who), "body": one.text} | more(one) for one in found]
        )

    @route("GET /repo/issues/{number}/comments")
    def _list_comments(self, request, number):
        return self._remarks(request, number, "comment", lambda one: {})

    @route("GET /repo/pulls/{number}/reviews")
    def _list_reviews(self, request, number):
        return self._remarks(request, number, "review", lambda one: {"state": one.state})

    @route("GET /repo/pulls/{number}/comments")
    def _list_line_comments(self, request, number):
        def place(one):
            return {"pull_request_review_id": one.review, "path": one.path, "line": one.line, "original_line": one.line}

        return self._remarks(request, number, "line", place)

    @route("GET /repo/commits/{commit}/status")
    def _get_combined_status(self, request, commit):
        latest = {status["context"]: status for sha, status in self.statuses if sha == commit}
        return self._page(request, list(latest.values()), "statuses")

    @route("GET /repo/commits/{commit}/check-runs")
    def _list_check_runs(self, request, commit):
        found = [
            one["job"]
            | {"app": {"id": 15368, "slug": "github-actions"}, "check_suite": {"id": one["run"]["check_suite_id"]}}
            | {"output": {"title": None, "summary": None, "text": None, "annotations_count": len(one["notes"])}}
            for one in reversed(self.jobs)
            if one["job"]["head_sha"] == commit
        ]
        return self._page(request, found, "check_runs") if self.may_read_checks else self.forbidden

    def _job(self, number):
        return next(one for one in self.jobs if int(number) in (one["job"]["id"], one["run"]["id"]))

    @route("GET /repo/check-runs/{number}/annotations")
    def _list_annotations(self, request, number):
        names = ("annotation_level", "path", "start_line", "message")
        notes = [dict(zip(names, note, strict=True), title=None) for note in self._job(number)["notes"]]
        return self._page(request, notes)

    @route("GET /repo/actions/runs")
    def _list_workflow_runs(self, request):
        found = [one["run"] for one in reversed(self.jobs) if one["run"]["head_sha"] == request.query["head_sha"]]
        return self._page(request, found, "workflow_runs")

    @route("GET /repo/actions/runs/{number}/jobs")
    def _list_jobs(self, request, number):
        return self._page(request, [self._job(number)["job"] | {"run_id": int(number)}], "jobs")

    @route("GET /repo/actions/jobs/{number}/logs")
    def _get_log(self, request, number):
        return (address := self._job(number)["log_at"]) and Reply(302, headers={"Location": address})
