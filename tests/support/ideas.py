"""Scripting the whole team, for an idea whose project needs only a shell."""

from support.backlogs import title_of
from support.harness import CHECK, Repo
from support.model import call, done, verdict, write

IDEA = "a polite greeter"
IMAGE = "debian:12-slim"
WORKFLOW = "on: push\npermissions: {}\njobs:\n  check:\n    runs-on: x\n    steps:\n      - run: sh test_smoke.sh\n"


def brief(title="Greeter", **more):
    return call("record_brief", **{"title": title, "problem": "Rudeness.", "users": "All.", "scope": ["Greet"]} | more)


def rules(*quotes):
    found = [
        {"id": f"R{n}", "text": "It is polite.", "quote": quote} for n, quote in enumerate(quotes or ["polite"], 1)
    ]
    return call("record_rules", rules=found)


def story(id="S1", **more):
    return {
        "id": id,
        "title": "Greet",
        "story": "Hi.",
        "criteria": ["It greets"],
        "tasks": ["Do"],
        "rules": ["R1"],
    } | more


def module(name, *uses):
    uses = [{"module": other, "contract": f"{other}.txt holds one line."} for other in uses]
    return {"name": name, "path": f"{name}.txt", "technology": "sh", "responsibility": "Its part.", "uses": uses}


def images(image=IMAGE, **routes):
    routes = [{"module": name, "image": image} for name, image in (routes or {"words": IMAGE, "door": IMAGE}).items()]
    return call("record_images", routes=routes, image=image, rationale="It has a shell.")


def commands(**more):
    return call("record_commands", **{"setup": "", "check": CHECK, "start": "", "instructions": "Use sh."} | more)


def file(path, content):
    return call("record_file", path=path, content=content)


def task(id, module="words", **more):
    text = {"title": id.lower(), "description": "Write it.", "criteria": ["It is there"]}
    return {"id": id, "module": module, "stories": ["S1"], **text} | more


def plan(*tasks):
    return call("record_tasks", tasks=list(tasks))


def talk(message="Anything else?", *questions):
    return call("talk_to_person", message=message, questions=list(questions))


def hand_in(summary="Here it is."):
    return call("hand_in", summary=summary)


def open_pr(summary="Scaffolding.", **more):
    return call("open_infra_pr", summary=summary, **more)


def decisions(*titles):
    records = [{"title": title, "context": "Why.", "decision": "So.", "consequences": "Then."} for title in titles]
    return call("record_decisions", decisions=records)


C4 = call("record_c4", system="Greeter", people=[{"name": "Guest", "description": "Knocks", "modules": ["door"]}])
MODULES = call("record_modules", overview="Two files.", modules=[module("words"), module("door", "words")])
SCAFFOLD = [file("Dockerfile", f"FROM {IMAGE}\n"), file("test_smoke.sh", "true\n")]
FIRST_REPLIES = {
    "creative": [brief(), rules(), hand_in()],
    "product-owner": [call("record_stories", stories=[story()]), hand_in()],
    "architect": [MODULES, images(), C4, decisions("Use plain files"), hand_in()],
    "infra-lead": [commands(), *SCAFFOLD, open_pr()],
    "infra-workflows": [call("submit_workflow", path=".github/workflows/ci.yml", content=WORKFLOW)],
    "dev-lead": [plan(task("T1", foundation=True), task("T2", "door")), hand_in()],
}


def _develop(request):
    name = title_of(request)
    return [write(f"{name}.txt", f"{name}\n"), write(f"test_{name}.sh", f"test -f {name}.txt\n"), done()]


def script_team(model, **replies):
    """Each role (with _ for -) replies by step and repeats its last. A reply may be a function of the request."""
    parts = {role: [first] for role, first in FIRST_REPLIES.items()}
    parts |= {"developer": [_develop], "qa": [verdict()], "specialist": [verdict()]}
    parts |= {role.replace("_", "-"): given for role, given in replies.items()}

    def respond(request):
        reply = parts[request.role][min(request.step, len(parts[request.role]) - 1)]
        return reply(request) if callable(reply) else reply

    model.respond = respond


class Founder:
    """A person with no terminal, in a folder that is no repository."""

    def __init__(self, mutirao):
        self.mutirao, self.folder = mutirao, mutirao.folder / "polite-greeter"

    @property
    def repo(self):
        return Repo.existing(self.folder)

    def __call__(self, *arguments, **options):
        return self.mutirao(*arguments, **{"cwd": self.mutirao.folder} | options)

    def new(self, *flags, idea=IDEA, expect=3):
        """Up to the first thing that waits. Return the status document."""
        return self("new", idea, "--json", *flags, expect=expect).json()

    def work(self, expect=3):
        return self("work", "--json", expect=expect).json()

    def pending(self, type):
        (found,) = [approval for approval in self.mutirao.approvals() if approval["type"] == type]
        return found

    def approve(self, *decisions, expect=3):
        """Each of brief, architecture or plan in turn, with the work that follows. `expect` is for the last."""
        for decision in decisions:
            self("approve", self.pending(f"approve_{decision}")["id"])
            status = self.work(expect if decision == decisions[-1] else 3)
        return status

    def build(self, *flags, **options):
        """From the idea to branches that are ready."""
        self.new(*flags, **options)
        return self.approve("brief", "architecture", "plan", expect=0)

    def merge(self):
        for found in self.mutirao.tasks():
            if found["kind"] == "infrastructure" and found["state"] == "awaiting_user":
                self("merge", found["id"])
        self("merge", "--all")
