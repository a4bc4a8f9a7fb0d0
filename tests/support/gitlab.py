"""A stand-in for a self-hosted GitLab, after its API's documentation and source."""

import re
from datetime import UTC, datetime
from urllib.parse import quote

from support.stand_in import PEOPLE, Reply, StandIn, route


def _error(status, message):
    return Reply(status, {"message": message})


def _time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _note(id, who, body, at, system=False):
    times = {"created_at": _time(at), "updated_at": _time(at)}
    return {"id": id, "type": None, "author": _user(who), "body": body, "system": system, **times}


def _user(name):
    name = name or "ghost"
    return {"id": PEOPLE.index(name) + 1, "username": name, "state": "active"}


class GitLabRepo(StandIn):
    kind, path = "gitlab", "group/subgroup/project"
    unauthorized, not_found = _error(401, "401 Unauthorized"), _error(404, "404 Not found")

    def __init__(self, folder):
        super().__init__(folder)
        self.env = {"GITLAB_HOST": self.url, "GITLAB_TOKEN": self.token}
        self.levels = {"maintainer": 50, "robot": 30, "reader": 20}  # all from the group, none from the project
        self.squash_option, self.may_merge = "default_off", True
        self.quick_actions = []  # those that descriptions have set off
        self._logs, self._trial_merges = {}, {}

    def _shorten(self, path):
        return path.replace(f"/api/v4/projects/{quote(self.path, '')}", "/project", 1)

    def _next_number(self, among):
        return len(among) + 1

    def comment(self, who, number, text):
        self._remark(who, number, text, system=False, place=None)

    def review(self, who, number, text, *lines, verdict="requested changes"):
        with self._lock:
            for path, line, body in lines:
                self._remark(who, number, body, system=False, place=(path, line))
            if text:
                self.comment(who, number, text)
            self._remark(who, number, verdict, system=True, place=None)

    def approve(self, who, number, text):
        self.review(who, number, text, verdict="approved this merge request")

    def report(self, commit, name, state, description, allow_failure=False, log=None):
        """With a log it is a job of GitLab's own CI. Each is in a pipeline of its own, so none replaces another."""
        state = "failed" if state in ("failure", "error") else state
        status = {"id": next(self._ids), "sha": commit, "name": name, "status": state, "description": description}
        self._logs[status["id"]] = log
        self.statuses.append(status | {"allow_failure": allow_failure, "target_url": None})

    def trial_merge(self, number):
        """The commit on which its merged results pipeline runs."""
        pull = self.pull_requests[number]
        parents = ("-p", pull.base, "-p", self._head(pull))
        self._trial_merges[number] = self._bare.git("commit-tree", *parents, "-m", "Trial", f"{pull.commit}^{{tree}}")
        return self._trial_merges[number]

    @route("GET /api/v4/user")
    def _get_own_user(self, request):
        return _user("robot")

    @route("GET /api/v4/users")
    def _list_users(self, request):
        return [_user(name) for name in PEOPLE if request.query.get("username", name).lower() == name]

    @route("GET /api/v4/users/{number}")
    def _get_user(self, request, number):
        name = PEOPLE[int(number) - 1]
        return _user(name) | {"bot": name == "some-bot"}

    @route("GET /project")
    def _get_project(self, request):
        return {"id": 1, "squash_option": self.squash_option}

    @route("GET /project/members/all/{number}")
    def _get_member(self, request, number):
        name = PEOPLE[int(number) - 1]
        return _user(name) | {"access_level": self.levels[name]} if name in self.levels else None

    @route("GET /project/repository/branches/{name}")
    def _get_branch(self, request, name):
        return (tip := self._tip(name)) and {"name": name, "commit": {"id": tip}}

    def _as_issue(self, issue):
        return {
            "id": issue.number + 500,
            "iid": issue.number,
            "title": issue.title,
            "description": issue.body or None,
            "author": _user(issue.author),
            "state": "opened" if issue.is_open else "closed",
            "labels": list(issue.labels),
            "updated_at": _time(issue.updated_at),
        }

    @route("GET /project/issues/{number}")
    def _get_issue(self, request, number):
        return (issue := self.issues.get(int(number))) and self._as_issue(issue)

    @route("GET /project/issues")
    def _list_issues(self, request):
        wanted = request.query["labels"]
        found = [
            one for one in self.issues.values() if wanted in one.labels or (wanted.lower() == "any" and one.labels)
        ]
        shown = [one for one in map(self._as_issue, found) if request.query["state"] in (one["state"], "all")]
        return self._page(request, shown if request.query.get("sort") == "asc" else shown[::-1])

    @route("GET /project/issues/{number}/resource_label_events")
    def _list_label_events(self, request, number):
        found = [
            {"id": one.id, "user": _user(one.who), "created_at": _time(one.at), "action": "add"}
            | {"label": {"name": one.name}}
            for one in self.issues[int(number)].events
            if one.what == "labeled"
        ]
        return self._page(request, found)

    @route("GET /project/issues/{number}/notes")
    def _list_issue_notes(self, request, number):
        def text(event):
            if event.what == "renamed":
                return f"changed title from **{event.before}** to **{event.after}**"
            ticked = [task for task in re.findall(r"- \[x\] (.*)", event.after) if f"- [ ] {task}" in event.before]
            return f"marked the checklist item **{ticked[0]}** as completed" if ticked else "changed the description"

        edits = (one for one in reversed(self.issues[int(number)].events) if one.what in ("edited", "renamed"))
        return self._page(request, [_note(one.id, one.who, text(one), one.at, system=True) for one in edits])

    def _as_listed(self, pull):
        status = "not_open" if pull.state != "open" else "checking" if pull.unready else "mergeable"
        return {
            "id": pull.number + 700,
            "iid": pull.number,
            "web_url": f"{self.url}/{self.path}/-/merge_requests/{pull.number}",
            "title": pull.title,
            "description": pull.body or None,
            "state": "opened" if pull.state == "open" else pull.state,
            "sha": self._head(pull),
            "source_branch": pull.branch,
            "target_branch": pull.base,
            "source_project_id": 2 if pull.from_fork else 1,
            "target_project_id": 1,
            "detailed_merge_status": status,
        }

    def _as_pull(self, pull):
        trial = self._trial_merges.get(pull.number)
        return self._as_listed(pull) | {"head_pipeline": trial and {"id": 1, "sha": trial}, "merge_error": None}

    @route("GET /project/merge_requests")
    def _list_pulls(self, request):
        found = (one for one in reversed(self.pull_requests.values()) if one.branch == request.query["source_branch"])
        shown = map(self._as_listed, found)
        return self._page(request, [one for one in shown if request.query["state"] in (one["state"], "all")])

    @route("GET /project/merge_requests/{number}")
    def _get_pull(self, request, number):
        return (pull := self._look_at(number)) and self._as_pull(pull)

    def _run_quick_actions(self, description):
        self.quick_actions += re.findall(r"(?m)^/(\w+)", description.replace("\r", ""))
        return description

    @route("POST /project/merge_requests")
    def _create_pull(self, request):
        branch, base = request.body["source_branch"], request.body["target_branch"]
        if missing := [name for name in ("source_branch", "target_branch") if not self._tip(request.body[name])]:
            return _error(400, {missing[0]: ["does not exist"]})
        if other := self._open_from(branch, base):
            return _error(409, [f"Another open merge request already exists for this source branch: !{other.number}"])
        pull = self.add_pull(branch, base, request.body["title"], self._run_quick_actions(request.body["description"]))
        pull.unready = 1
        return Reply(201, self._as_pull(pull) | {"sha": None, "detailed_merge_status": "preparing"})

    @route("PUT /project/merge_requests/{number}")
    def _update_pull(self, request, number):
        if not (pull := self.pull_requests.get(int(number))):
            return None
        self._head(pull)
        pull.title, pull.base = request.body.get("title", pull.title), request.body.get("target_branch", pull.base)
        if "description" in request.body:
            pull.body = self._run_quick_actions(request.body["description"])
        if request.body.get("state_event") == "close" and pull.state == "open":
            pull.state = "closed"
        return self._as_pull(pull)

    @route("PUT /project/merge_requests/{number}/merge")
    def _merge_pull(self, request, number):
        pull, squash = self.pull_requests[int(number)], request.body.get("squash")
        if not self.may_merge:
            return self.unauthorized
        if pull.state != "open" or pull.unready:
            return _error(405, "405 Method Not Allowed")
        if request.body.get("sha", self._head(pull)) != self._head(pull):
            return _error(409, f"SHA does not match HEAD of source branch: {pull.commit}")
        if (self.squash_option == "always" and not squash) or not self._try_merge(
            pull, "squash" if squash else "merge"
        ):
            return _error(422, "Branch cannot be merged")
        return self._as_pull(pull)

    @route("GET /project/merge_requests/{number}/discussions")
    def _list_discussions(self, request, number):
        def thread(remark):
            note = _note(remark.id, remark.who, remark.text, remark.at, remark.system)
            if remark.place:
                path, line = remark.place
                position = {"position_type": "text", "old_path": path, "new_path": path, "old_line": None}
                note |= {"type": "DiffNote", "position": position | {"new_line": line}}
            return {"id": f"{remark.id:040x}", "individual_note": not remark.place, "notes": [note]}

        return self._page(request, [thread(remark) for remark in self.pull_requests[int(number)].remarks])

    @route("GET /project/repository/commits/{commit}")
    def _get_commit(self, request, commit):
        return {"id": commit, "parent_ids": self._bare.git("rev-parse", f"{commit}^@").split()}

    @route("GET /project/repository/commits/{commit}/merge_requests")
    def _list_pulls_of_commit(self, request, commit):
        found = [self._as_listed(pull) for pull in self.pull_requests.values() if self._head(pull) == commit]
        return self._page(request, found)

    @route("GET /project/repository/commits/{commit}/statuses")
    def _list_statuses(self, request, commit):
        return self._page(request, [status for status in self.statuses if status["sha"] == commit])

    @route("GET /project/jobs/{number}/trace")
    def _get_log(self, request, number):
        return (log := self._logs.get(int(number))) and Reply(200, log.encode(), {"Content-Type": "text/plain"})
