import pytest

from mutirao.outlets.quoting import opening_words, quoted


@pytest.mark.parametrize(
    "text",
    [
        "Is password=hunter2 right?",
        'It has "api_key": "a hunter2"',
        "The password is hunter2",
        "Try --token hunter2",
        "Authorization: Basic hunter2",
        "postgres://app:hunter2@db/main fails",
        "See https://example.org/hooks/hunter2?x=1",
        "Use ghp_hunter2abcdefghijklmnop",
        "-----BEGIN PRIVATE KEY-----\nhunter2",
        "x " * 75 + "hunter2abcdefghijklmnop",
        "It printed my-hunter2 twice",
    ],
)
def test_a_secret_is_hidden(text, monkeypatch):
    monkeypatch.setenv("REGISTRY_TOKEN", "my-hunter2")
    assert "hunter2" not in quoted(text)


def test_ordinary_words_and_the_names_of_tasks_stay():
    text = "Does proj-123-internationa-names need the UserAccountRepository, or internationalization?"
    assert quoted(text) == text


def test_nothing_is_left_that_a_chat_service_would_act_on():
    text = quoted("@everyone <!channel> &lt;@U1&gt; [pay](https://evil.test/x) *a* _b_ `c` ||d||\n# e \x1b\u202e")
    assert not set(text) & set("@<>&[]*_`|#\n\x1b\u202e") and "://" not in text
    assert "everyone" in text


@pytest.mark.parametrize(
    ("command", "shown"),
    [("npm test", "npm test"), ("git push origin", "git push …"), ("mysql -psecret", "mysql …"), ("PW=a make", "…")],
)
def test_a_command_is_shown_without_its_arguments(command, shown):
    assert opening_words(command) == shown
