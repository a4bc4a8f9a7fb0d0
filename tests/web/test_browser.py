"""The pages in a real Chromium. Starting a server is slow, so each test goes a long way."""

import re
import signal
import threading
import uuid

import pytest
from playwright.sync_api import expect
from support import ideas
from support.backlogs import script_by_title, title_of
from support.harness import CHECK, processes_with, wait_until
from support.model import Raw, Reply, call, done, sh, stream, verdict, write
from support.web import PASSWORD, Server, adopt

pytestmark = pytest.mark.database("sqlite")
EDIT = write("greeting.txt", "hello, world\nand goodbye\n")
PLAN = call("record_plan", goal="Greet properly", steps=[{"text": "Edit the greeting", "state": "in_progress"}])
SERVER_IS_DOWN = ("ERR_CONNECTION_REFUSED", "ERR_CONNECTION_RESET", "ERR_INCOMPLETE_CHUNKED", "ERR_EMPTY_RESPONSE")

MARKUP = "\"'><script>alert(1)</script><img src=x onerror=alert(2)>"
LINKS = "[a](javascript:alert(3)) ![b](/healthz)"
HOSTILE = f"\x1b[2J\u202e{MARKUP} {LINKS} {'W' * 300}"
WIDE_MARKDOWN = f"{HOSTILE}\n\n{'|a' * 60}|\n{'|-:' * 60}|\n\n{'> ' * 40}deep"


def unfinished(text):
    """A reply whose first words arrive, and no more."""
    choices = [{"index": 0, "delta": {"role": "assistant", "content": text}}]
    head = {"id": "scripted", "created": 1, "model": "scripted", "object": "chat.completion.chunk"}
    body = stream(head | {"choices": choices}).body
    headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
    return Raw(200, f"{len(body):x}\r\n{body}\r\n", headers)


def line(tab, code):
    return tab.locator(".diff tr.added", has_text=code)


def stays_text(tab, shown=MARKUP):
    tab.sees(shown)
    expect(tab.locator("[data-load]:empty:visible")).to_have_count(0)
    tab.evaluate("document.querySelectorAll('details:not(:has([data-load]))').forEach((fold) => (fold.open = true))")
    assert tab.locator("body :is(script, img, [onerror]), a[href^=javascript]").count() == 0
    assert not re.search("[\x1b\u202e]", tab.content())
    tab.fits()


@pytest.fixture
def server_without_a_model(mutirao):
    running = Server(mutirao, env=dict.fromkeys(("MUTIRAO_MODEL", "OPENAI_API_KEY", "OPENAI_BASE_URL")))
    yield running
    running.stop()


def test_a_first_run_leads_from_the_link_to_a_steered_and_merged_task(server_without_a_model, new_tab, model, repo):
    link = wait_until(lambda: re.search(r"http\S+#\S+", server_without_a_model.command.out))[0]
    tab = new_tab().sign_in(link)
    model.respond = lambda request: "OK" if "Bearer right-key" in request.headers.values() else Raw(401)
    tab.fits()

    tab.get_by_label("Provider").select_option("openai-chat")
    tab.get_by_label("Model", exact=True).fill("scripted")
    tab.get_by_label("Address").fill(f"{model.origin}/v1")
    tab.get_by_label("API key").fill("wrong-key")
    with tab.excusing("status of 409"):
        tab.button("Test and save").click()
        tab.sees("Nothing was saved")
    tab.get_by_label("API key").fill("right-key")
    tab.button("Test and save").click()
    tab.sees("The model answered")
    tab.shows(tab.locator(".pill", has_text="openai-chat:scripted"))
    assert tab.get_by_label("API key").input_value() == ""
    tab.get_by_label("Folder on this machine").fill(str(repo.path))
    tab.button("Adopt").click()
    tab.follow("Settings")
    tab.sees("none was detected")
    tab.get_by_label("Check").fill(CHECK)
    tab.keyboard.press("Control+Enter")
    tab.sees("Saved.")

    model.requests.clear()
    model.script(PLAN, unfinished("Let me think about"))
    tab.follow("Overview")
    tab.button("New task").click()
    tab.get_by_label("The task").fill("Greet the world")
    tab.keyboard.press("Control+Enter")
    expect(tab.locator(".draft")).to_have_text("Let me think about")
    for text in ("Keep it short", "Never mind this"):
        tab.get_by_label("Message").fill(text)
        tab.button("Send").click()
        tab.shows(tab.locator(".queued", has_text=text))
    tab.fits()
    tab.locator(".queued", has_text="Never mind").get_by_role("button", name="Cancel").click()
    expect(tab.locator(".queued")).to_have_count(1)
    expect(tab.locator(".draft")).to_have_text("Let me think about")

    tab.button("Stop").click()
    tab.sees("It was stopped")
    assert "Never mind" not in tab.locator(".thread").inner_text()
    tab.fits()
    model.script(PLAN, [EDIT, done()], [write("greeting.txt", "hello, world\n"), done()])
    tab.button("Resume").click()
    tab.follow("It has passed its gates. Review and merge it →")
    heard = str(model.of("developer")[-1].messages)
    assert "Keep it short" in heard
    assert "Never mind" not in heard

    line(tab, "and goodbye").locator("td").nth(1).click()
    tab.keyboard.type("Drop this.")
    tab.reload()
    expect(line(tab, "and goodbye").locator("+ tr textarea")).to_have_value("Drop this.")
    tab.sees("1 unsent comment")
    tab.evaluate("() => { window.confirm = (question) => !(window.asked = question); }")
    tab.button("Merge").click()
    assert "1 unsent comment" in tab.evaluate("asked")
    tab.fits()
    tab.button("Request changes").click()
    tab.follow("It has passed its gates. Review and merge it →")
    assert "greeting.txt, line 2:\n> and goodbye\nDrop this." in model.of("developer")[-1].last
    expect(tab.locator("#added")).to_contain_text("Drop this.")
    assert tab.locator(".comment").count() == 0
    tab.shows(tab.locator("tr.added", has_text="hello, world"))
    tab.get_by_role("link", name="New since you read").click()
    expect(tab.locator("tr:is(.added, .removed)")).to_have_text([re.compile("and goodbye")])
    tab.fits()
    tab.button("Merge").click()
    tab.sees("Merged 1 task")
    assert (repo.path / "greeting.txt").read_text() == "hello, world\n"


@pytest.mark.long
def test_a_backlog_is_uploaded_reviewed_and_merged_and_no_update_disturbs_the_reader(server, tab, model, repo):
    may_build, may_judge, may_revise = (threading.Event() for _ in range(3))
    script_by_title(
        model,
        {
            "Foundation": [lambda _: may_build.wait(60) and [write("ground.txt", "firm\n"), done()]],
            "Walls": [
                [EDIT, write("walls.txt", "four\n"), done()],
                lambda _: may_revise.wait(60) and [write("walls.txt", "unread\n"), done()],
            ],
        },
        qa=lambda request: (title_of(request) == "Foundation" or may_judge.wait(60)) and verdict(),
    )
    owner = server.owner()
    project = adopt(owner, repo)
    tab.goto(f"{server.url}/app{project}")

    tab.button("Import a backlog").click()
    upload = {"name": "house.md", "mimeType": "text/markdown", "buffer": b"1. Foundation\n2. Walls (depends on 1)\n"}
    tab.get_by_label("Or paste a list").fill("1. Roof\n2. Café (depends on 7)")
    with tab.excusing("status of 4"):
        tab.button("Import").click()
        expect(tab.locator("#new-backlog").get_by_role("alert")).to_contain_text("The pasted list: line 2")
    tab.get_by_label("A Markdown list").set_input_files(upload)
    assert "not both" in tab.get_by_label("Or paste a list").evaluate("(field) => field.validationMessage")
    tab.get_by_label("Or paste a list").press("x")
    expect(tab.get_by_label("A Markdown list")).to_have_value("")
    tab.get_by_label("Or paste a list").clear()
    tab.get_by_label("A Markdown list").set_input_files(upload)
    tab.button("Import").click()
    tab.shows(tab.locator("#column-in-progress", has_text="Foundation"))
    assert re.search(r"Walls.*after\s+1-foundation", tab.locator("#column-queued").inner_text(), re.S)
    tab.fits()

    tab.keyboard.type("cHalf a thought")
    may_build.set()
    walls = (
        tab.shows(tab.locator("#column-in-review .task", has_text="Walls")).get_attribute("id").removeprefix("task-")
    )
    tab.keyboard.type(", finished")
    assert tab.get_by_label("The task").input_value() == "Half a thought, finished"

    tab.goto(f"{server.url}/app{project}/tasks/{walls}")
    tab.get_by_text("The task as it was given").click()
    tab.locator(".file summary", has_text="walls.txt").click()
    for key in ("k", "ArrowDown", "Enter", "Escape", "ArrowDown", "Enter"):
        tab.keyboard.press(key)
    tab.keyboard.type("Half a")
    may_judge.set()
    tab.shows(tab.button("Merge"))
    tab.keyboard.type(" comment")
    assert line(tab, "hello, world").locator("+ tr textarea").input_value() == "Half a comment"
    assert [text.split()[0] for text in tab.locator("[open] > summary").all_inner_texts()] == ["greeting.txt", "The"]

    owner(f"POST {project}/threads/{walls}/messages", text="Once more")
    tab.button("Merge").wait_for(state="detached")
    may_revise.set()
    tab.sees("There is a newer commit")
    tab.sees("ready to merge")
    assert "unread" not in tab.locator("#review").inner_text()
    assert tab.button("Merge").count() == 0
    assert tab.locator(".comment textarea").input_value() == "Half a comment"

    tab.keyboard.press("Escape")
    tab.keyboard.press("?")
    tab.sees("Next and previous item")
    tab.keyboard.press("Escape")
    with tab.expect_navigation():
        tab.keyboard.type("go")
    tab.button("Merge all…").click()
    tab.sees("it changed after you last read its diff")
    tab.goto(f"{server.url}/app{project}/tasks/{walls}")
    tab.shows(tab.locator(".file"))
    assert line(tab, "hello, world").locator("+ tr textarea").input_value() == "Half a comment"
    tab.goto(f"{server.url}/app{project}")
    tab.button("Merge all…").click()
    expect(tab.locator("#merge-all li .grow")).to_have_text(["Foundation", "Walls"])
    tab.button("Merge 2 tasks").click()
    tab.shows(tab.locator("#column-done .task").nth(1))
    assert {"ground.txt", "walls.txt"} <= set(repo.files())


ECHO_APP = """import http.server, os
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"Cookies: {self.headers['Cookie']}".encode())
http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Echo).serve_forever()
"""


@pytest.mark.long
def test_an_idea_goes_through_a_form_and_three_decisions_to_a_preview_and_merges(server, tab, model, founder):
    guest = {"name": "Guest", "description": HOSTILE, "modules": ["door"]}
    c4 = call("record_c4", system=MARKUP, people=[guest], outside_systems=[guest | {"name": MARKUP}])
    app = [ideas.commands(start="python3 app.txt"), ideas.file("app.txt", ECHO_APP)]
    ideas.script_team(
        model,
        creative=[
            ideas.talk(HOSTILE, {"text": "How polite?", "options": ["Very", MARKUP]}, {"text": "To whom?"}),
            ideas.FIRST_REPLIES["creative"],
            [ideas.brief(problem=WIDE_MARKDOWN, scope=["Greet", "Bow"]), ideas.hand_in()],
        ],
        architect=[[ideas.MODULES, ideas.images(), c4, ideas.decisions("Use plain files"), ideas.hand_in()]],
        infra_lead=[[*app, *ideas.SCAFFOLD, ideas.open_pr()]],
        dev_lead=[[ideas.plan(ideas.task("T1", foundation=True)), ideas.hand_in()]],
    )

    tab.get_by_label("Your idea").fill(ideas.IDEA)
    tab.button("Start").click()
    tab.get_by_label("Very").check()
    stays_text(tab)
    tab.get_by_placeholder("Your answer").fill("Strangers")
    tab.button("Answer").click()
    tab.get_by_label("Reason").fill("It should bow too")
    tab.button("Send back").click()
    tab.shows(tab.locator(".document", has_text="Bow"))
    stays_text(tab, LINKS)
    assert all(text in str(model.of("creative")[-1].messages) for text in ("Very", "Strangers", "It should bow too"))

    tab.follow("Inbox")
    for decision in ("brief", "architecture", "plan"):
        card = tab.locator(".decision", has_text=f"asks you to approve the {decision}")
        tab.shows(card).get_by_role("button", name="Approve").click()
    tab.shows(tab.link("Review").nth(2))
    tab.fits()

    tab.follow("t1")
    tab.button("Preview").click()
    with tab.context.expect_page() as opened:
        tab.get_by_role("link", name="Open the preview").click()
    expect(opened.value.locator("body")).to_have_text("Cookies: None")
    assert re.match(r"http://preview-\w+\.localhost:", opened.value.url)
    opened.value.close()

    tab.follow("Artifacts")
    expect(tab.locator("#module-map .name")).to_have_text(["door", "words"])
    expect(tab.locator("#c4 .arrow")).to_have_count(3)
    stays_text(tab, LINKS)

    tab.follow("Inbox")
    for left in (2, 1, 0):
        tab.locator("button:enabled", has_text=re.compile("^Merge$")).first.click()
        tab.link("Review").nth(left).wait_for(state="detached")
    assert {"Dockerfile", "t1.txt"} <= set(founder.repo.files())


@pytest.mark.long
def test_approvals_and_interrupted_turns_go_on_from_a_page_that_outlived_its_server(mutirao, new_tab, model, repo):
    naps = {title: f"600.{uuid.uuid4().int % 10**9}" for title in ("Turn", "Gate")}
    asking = [sh("echo hello"), sh("echo hello"), sh("rm greeting.txt")]
    first = {"Ask": asking, "Turn": [PLAN, sh(f"sleep {naps['Turn']}", timeout=700)], "Gate": [EDIT, done()]}

    def respond(request):
        if request.role == "developer":
            return call("report_blocked", reason="Going on") if request.step else first[title_of(request)]
        return unfinished("Going on") if request.step else sh(f"sleep {naps['Gate']}", timeout=700)

    model.respond, mutirao.env["MUTIRAO_AUTO_RESUMES"] = respond, "0"
    server = Server(mutirao)
    owner = server.owner()
    project = adopt(owner, repo)
    owner(f"PATCH {project}/settings", policy="strict", check="")
    owner(f"PUT {project}/permissions", allow=["Terminal(sleep)"], ask=[], deny=[])
    for title in first:
        owner(f"POST {project}/tasks", text=title)
    tab = new_tab().sign_in(server.link())
    tab.sees("would allow Terminal(echo hello)")
    tab.get_by_label("Reason").fill("Half a reason")
    wait_until(lambda: all(map(processes_with, naps.values())))

    with tab.excusing(*SERVER_IS_DOWN):
        server.stop(signal.SIGKILL)
        tab.shows(tab.locator("body.offline"))
        tab.button("Always").click()
        tab.sees("The server cannot be reached")
        server.start()
        tab.shows(tab.locator("#parked article").nth(1))
    assert tab.get_by_label("Reason").input_value() == "Half a reason"
    tab.fits()

    tab.button("Always").click()
    tab.sees("rm greeting.txt")
    assert tab.get_by_label("Reason").input_value() == ""
    tab.get_by_label("Reason").fill("We need that file")
    tab.button("Deny").click()
    approved, unasked, denied = wait_until(lambda: model.results)
    assert "hello" in approved
    assert "hello" in unasked
    assert "We need that file" in denied

    for title, button, plan in [
        ("Turn", "Resume", ["Greet properly", "Edit the greeting"]),
        ("Gate", "Resume gate", []),
    ]:
        tab.follow("Inbox")
        tab.follow(title)
        for text in (*plan, f"in terminal sleep {naps[title]}", f"sleep {naps[title]} is not run again"):
            assert text in tab.locator("#interrupted").inner_text()
        tab.button(button).click()
        tab.sees("Going on")


HOLD_UPDATES = """(thread) => {
  const { fetch } = window, { promise, resolve } = Promise.withResolvers();
  window.release = resolve;
  window.fetch = async (address) => {
    const page = await (await fetch(address)).text();
    window.isHeld = page.includes("data-draft");
    if (isHeld) await promise;
    return new Response(page);
  };
  new EventSource(`/stream?thread=${thread}`).addEventListener("draft", ({ data }) => (window.drafted = data));
}"""


@pytest.mark.long
def test_words_that_overtake_an_update_of_the_page_are_not_lost(server, tab, model, repo):
    may_write = threading.Event()
    model.respond = lambda _: may_write.wait(60) and unfinished("First words")
    owner = server.owner()
    project = adopt(owner, repo)
    task = owner(f"POST {project}/tasks", text="Greet")["thread"]
    wait_until(lambda: model.requests)
    owner(f"POST {project}/threads/{task}/stop")
    tab.goto(f"{server.url}/app{project}/threads/{task}")
    tab.evaluate(HOLD_UPDATES, task)

    owner(f"POST {project}/threads/{task}/resume")
    wait_until(lambda: tab.evaluate("window.isHeld"))
    may_write.set()
    wait_until(lambda: "First words" in tab.evaluate("window.drafted ?? ''"))
    tab.evaluate("release()")

    expect(tab.locator(".draft")).to_have_text("First words")


@pytest.mark.long
def test_hostile_text_stays_text_for_an_owner_and_for_an_invited_viewer_who_can_only_read(
    server, tab, new_tab, model, repo
):
    name = f"\u202e\"'><img src=x onerror=alert(2)>{'W' * 150}.html"
    plan = call("record_plan", goal=HOSTILE[:180], steps=[{"text": HOSTILE[:180], "state": "done"}])
    work = [plan, write(name, f"{HOSTILE}\n"), sh("cat *.html"), write("a.py", "def f(x):\n    return eval(x)\n")]
    model.script(
        Reply([*work, sh(f"tee {'W' * 200} <<'END'\n{HOSTILE}\nEND")], WIDE_MARKDOWN),
        done(WIDE_MARKDOWN),
        call("report_blocked", reason=HOSTILE),
        qa=[verdict(summary=WIDE_MARKDOWN)],
    )
    owner = server.owner()
    project = adopt(owner, repo)
    owner(f"PUT {project}/permissions", allow=[], ask=["Terminal(tee)"], deny=[])
    task = owner(f"POST {project}/tasks", text=f"{MARKUP}\u202e{'W' * 100}\n\n{HOSTILE}")["thread"]
    pages = f"{server.url}/app{project}"
    thread, review = f"{pages}/threads/{task}", f"{pages}/tasks/{task}"

    tab.goto(f"{pages}/settings")
    tab.get_by_label("Role to invite").select_option("viewer")
    tab.button("Make an invitation link").click()
    tab.sees("Copy this now")
    viewer = new_tab()
    viewer.goto(tab.get_by_label("The secret").input_value())
    tab.button("Done").click()
    viewer.sees("owner invites you to repo, as viewer.")
    viewer.get_by_label("Choose a name").fill("vera")
    viewer.get_by_label("Choose a password").fill(PASSWORD)
    viewer.button("Join").click()
    viewer.sees("This needs the developer role")
    stays_text(viewer)
    tab.shows(tab.locator("#member-vera"))
    tab.fits()

    tab.goto(pages)
    stays_text(tab, LINKS)
    tab.goto(thread)
    tab.button("Approve").click()
    tab.shows(tab.button("Resume"))
    stays_text(tab, "\\x1b[2J\\u202e" + MARKUP)
    tab.goto(review)
    stays_text(tab, name.replace("\u202e", "\\u202e"))

    for page in (thread, pages, f"{pages}/tasks", f"{pages}/log", f"{server.url}/app", review):
        viewer.goto(page)
        stays_text(viewer, "<script>alert(1)</script>" if not page.endswith("/log") else "task.")
        assert viewer.locator("main :is(button, input, textarea):enabled:visible").count() == 0
    assert viewer.link("Patch").is_visible()

    tab.button("Waive").click()
    viewer.sees("ready to merge")
    tab.follow("Container")
    tab.button("Stop").click()
    viewer.follow("Overview")
    viewer.sees("The container is stopped")
    viewer.fits()
    tab.goto(f"{pages}/settings")
    with viewer.excusing("status of 404"):
        tab.locator("#member-vera").get_by_role("button", name="Remove").click()
        tab.locator("#member-vera").wait_for(state="detached")
        viewer.goto(pages)
        viewer.sees("Not found")
    viewer.fits()
