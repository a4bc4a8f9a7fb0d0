"""How much of each request a provider can take from its cache: the bytes that repeat the previous request's start."""

import json
from bisect import bisect
from itertools import pairwise

from support import ideas
from support.harness import CHECK
from support.model import call, done, verdict, write

from bench.rig import rig, table
from mutirao.team.roles import ROLES

STEPS, PAGE = 100, 60  # a page of that many lines is about 4 KB
_ENDINGS = ideas.FIRST_REPLIES | {
    "infra-lead": [ideas.open_pr(ci_request="Run the check.")],
    "dev-lead": [ideas.plan(ideas.task("T1", description="Mind its performance.")), ideas.hand_in()],
    "developer": [write("words.txt", "hello\n"), write("test_words.sh", "test -f words.txt\n"), done()],
    "qa": [verdict()],
    "specialist": [verdict()],
}


def _respond(request):
    """Count by the page that was read last, since a compaction drops earlier replies."""
    calls = [made["function"] for message in request.messages for made in message.get("tool_calls", [])]
    offsets = [json.loads(made["arguments"])["offset"] for made in calls if made["name"] == "read_file"]
    if (step := offsets[-1] // PAGE + 1 if offsets else 0) == STEPS - 1:
        return _ENDINGS[request.role]
    assert not step or f"line {offsets[-1]:05}" in request.last, request.last
    return call("read_file", path="notes.txt", offset=step * PAGE + 1, limit=PAGE)


def _bytes(request):
    """In the order in which providers cache them."""
    return "".join(map(json.dumps, [*request.body["tools"], *request.messages])).encode()


def _shared(before, after):
    return bisect(range(1, len(before) + 1), False, key=lambda length: not after.startswith(before[:length]))


def _row(role, requests):
    assert len(requests) >= STEPS, f"{role} made only {len(requests)} requests"
    sent = list(map(_bytes, requests[:STEPS]))
    repeated = sum(_shared(a, b) for a, b in pairwise(sent))
    breaks = sum(not b.startswith(a) for a, b in pairwise(sent))
    return role, f"{repeated / sum(map(len, sent)):.1%}", breaks, f"{max(map(len, sent)) / 1000:.0f}"


def measure():
    with rig() as bench:
        bench.repo.commit({"notes.txt": "".join(f"line {n:05} {'word ' * 11}\n" for n in range(1, STEPS * PAGE))})
        bench.model.respond, founder = _respond, ideas.Founder(bench.mutirao)
        founder("config", "--repo", bench.repo.path, "--check", CHECK)
        founder.build("--repo", bench.repo.path, "--max-steps", STEPS * 10)
        assert not bench.model.faults, bench.model.faults
        rows = [_row(role, bench.model.of(role)) for role in _ENDINGS]
    assert len(rows) == len(ROLES), "a role is missing"
    table((f"Over {STEPS} steps that each read 4 KB", "repeated (target 95%)", "breaks", "largest request, KB"), *rows)
