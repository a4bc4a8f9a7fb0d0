import threading
from itertools import pairwise

import pytest
from cli.test_terminal import NOISE, Screen, assert_plain
from support.harness import wait_until
from support.ideas import FIRST_REPLIES, IDEA, brief, hand_in, rules, script_team, talk

from mutirao.core import forms

QUESTIONS = [{"text": "Tone?", "options": ["Warm", "Dry"]}, {"text": "Language?", "options": ["English", "Português"]}]
FORM = [forms.Question(question["text"], tuple(question["options"])) for question in QUESTIONS]


def queued_id(result):
    return result.out.split()[2].rstrip(";")


@pytest.mark.parametrize(
    ("typed", "tone", "language"),
    [
        ("1a 2b", "Warm", "Português"),
        ("2. A,\n1) B", "Dry", "English"),
        ("1a2b", "Warm", "Português"),
        ("2b", "(left to you)", "Português"),
        ("1a 2a 2b", "Warm", "English; Português"),
    ],
)
def test_letters_become_the_options_that_they_pick(typed, tone, language):
    assert forms.expand(FORM, typed) == f"Tone? -> {tone}\nLanguage? -> {language}"


@pytest.mark.parametrize("typed", ["1c", "3a", "0a", "11a", "1a, but shorter", "1 apple", "a"])
def test_any_other_answer_stays_in_the_persons_words(typed):
    assert forms.expand(FORM, typed) == typed


def test_a_question_waits_work_is_sent_back_and_each_request_extends_the_last(founder, mutirao, model):
    script_team(
        model,
        creative=[
            talk("Two things.", *QUESTIONS),
            talk("And again?", *QUESTIONS),
            [brief(), rules("Português", "Dry"), hand_in()],
            [brief("Butler"), rules("call it Butler"), hand_in()],
            talk("Because you said so."),
            [brief("Valet"), hand_in()],
            talk("You are welcome."),
        ],
        product_owner=[talk()],
        architect=[talk()],
    )
    founder.new()
    question = founder.pending("question")
    assert question["form"] == QUESTIONS
    assert founder.work()["ideas"][0]["next"] == f"mutirao answer {question['id']} TEXT"

    founder("unsay", queued_id(founder("say", "creative", "Forget this")))
    founder("unsay", queued_id(founder("say", "architect", "Forget this")))
    founder.work()
    assert len(model.requests) == 1

    founder("answer", founder.pending("question")["id"], "1a 2b")
    founder.work()
    assert model.requests[-1].last.endswith("Tone? -> Warm\nLanguage? -> Português")
    recap = founder("chat", "creative", "1b", expect=3).out
    assert "Language? -> Português" in recap and "Forget this" not in recap

    founder("deny", founder.pending("approve_brief")["id"], "--reason", "Please call it Butler")
    founder("say", "creative", "And keep it short")
    founder.work()
    reason, message = (message["content"] for message in model.requests[-1].messages[-2:])
    assert "Please call it Butler" in reason and "And keep it short" in message

    before = founder.pending("approve_brief")
    assert "Because you said so." in founder("chat", "creative", "Why that name?", expect=3).out
    assert founder.pending("approve_brief")["details"] == before["details"]
    assert "already withdrawn" in founder("approve", before["id"], expect=2).err

    founder("handoff", "creative", "--note", "Valet, after all")
    founder.work()
    founder("approve", founder.pending("approve_brief")["id"])
    founder("say", "creative", "Thanks")
    assert founder.work()["ideas"][0]["holder"] == "product-owner"
    assert "# Valet" in model.of("product-owner")[0].brief

    assert len(model.of("creative")) == 7
    for earlier, later in pairwise(model.of("creative")):
        assert later.messages[: len(earlier.messages)] == earlier.messages
        assert later.body["tools"] == earlier.body["tools"]


def test_a_busy_lead_reads_its_messages_in_order_before_its_hand_in_is_put_to_the_person(founder, mutirao, model):
    release = threading.Event()

    def slow(request):
        release.wait(60)
        return FIRST_REPLIES["creative"]

    script_team(model, creative=[slow, [brief("Butler"), hand_in()]], dev_lead=[hand_in(), talk("Not yet.")])
    running = mutirao.start("new", IDEA, cwd=mutirao.folder)
    wait_until(lambda: model.requests)

    _, cancelled, _ = (queued_id(founder("say", "creative", text)) for text in ("First", "Second", "Third"))
    founder("unsay", cancelled)
    founder("say", "dev-lead", "How long will it take?")
    release.set()

    assert running.wait().code == 3
    assert model.of("creative")[-1].last.endswith("First\n\nThird")
    assert founder.pending("approve_brief")["details"]["document"].startswith("# Butler")
    assert "has not been handed to you" in model.of("dev-lead")[-1].last
    assert [approval["type"] for approval in mutirao.approvals()] == ["approve_brief"]


@pytest.mark.long
def test_chat_on_a_terminal_picks_up_a_form_a_decision_and_the_talk(founder, mutirao, model):
    replies = [talk(f"Two things. {NOISE}", *QUESTIONS), FIRST_REPLIES["creative"], talk("Because."), hand_in()]
    script_team(model, creative=replies, product_owner=[talk("How many?"), talk("Noted.")])
    founder.new()
    screen = Screen(mutirao, ["chat"])
    try:
        screen.answer("(Enter skips):", "B")
        screen.answer("(Enter skips):", "Tupi")
        screen.answer("Approve it?", "Why so?")
        screen.expect("Because.")
        screen.answer("Approve it?", "n")
        screen.answer("What should change?", "Think again")
        screen.answer("Approve it?", "y")
        screen.answer("Your answer", "")
        screen.answer("To product-owner", "Just one")
        screen.expect("Noted.")
        screen.answer("Your answer", "")
        screen.answer("To product-owner", "")
        assert screen.wait() == 3
        assert_plain(screen.text)
    finally:
        screen.close()

    _, form, why, sent_back = (request.last for request in model.of("creative"))
    assert form.endswith("Tone? -> Dry\nLanguage? -> Tupi")
    assert "Why so?" in why and "Think again" in sent_back
    assert "Just one" in model.of("product-owner")[-1].last
