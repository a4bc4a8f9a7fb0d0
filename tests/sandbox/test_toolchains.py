import tempfile
from pathlib import Path

import pytest

from mutirao.core.errors import Failed
from mutirao.sandbox import toolchains

PRIVATE = (".ssh/id_ed25519", ".npmrc", ".cargo/credentials.toml", ".local/share/keyrings/login", "bin/deploy")


def put(path, text="private\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def install(prefix, tool):
    """A program that works only with the rest of its installation beside it."""
    put(prefix / "lib/version", f"{tool} of the user\n")
    return put(prefix / "bin" / tool, '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../lib/version"\n')


def pyenv(home):
    install(home / ".pyenv/versions/3.12.1", "python3")
    # The real one rewrites its shims after every install, and fails the install if it cannot.
    put(home / ".pyenv/libexec/pyenv-rehash", '#!/bin/sh\ntouch "$PYENV_ROOT/shims/new"\n')
    shim = '#!/bin/sh\n"$PYENV_ROOT/versions/3.12.1/bin/python3" && "$PYENV_ROOT/libexec/pyenv-rehash"\n'
    return put(home / ".pyenv/shims/python3", shim)


def nvm(home):
    return install(home / ".nvm/versions/node/v22.1.0", "node")


def uv(home):
    (home / ".local/lib").mkdir()
    (link := home / ".local/bin/python3").parent.mkdir()
    link.symlink_to(install(home / ".local/share/uv/python/cpython-3.13", "python3"))
    return link


def rustup(home):
    put(home / ".rustup/version", "cargo of the user\n")
    put(home / ".cargo/bin/rustup", '#!/bin/sh\ncat "$RUSTUP_HOME/version"\n')
    (link := home / ".cargo/bin/cargo").symlink_to("rustup")
    return link


def loose(home):
    return put(home / "bin/go", "#!/bin/sh\necho go of the user\n")


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "homes/user"
    for name in PRIVATE:
        put(home / name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.delenv("RUSTUP_HOME", raising=False)
    return home


@pytest.mark.parametrize("layout", [pyenv, nvm, uv, rustup, loose])
def test_a_toolchain_in_the_home_works_read_only_and_shows_no_more_of_it(start_box, home, monkeypatch, layout):
    tool = layout(home)
    monkeypatch.setenv("PATH", f"{tool.parent}:/usr/bin:/bin")
    box = start_box()

    assert box.out(tool.name) == f"{tool.name} of the user\n"
    assert "Read-only" in box.run(f"echo >> {tool}").output
    assert box.run(f"grep -rl private {home}").output == ""


def test_a_home_inside_a_system_folder_is_hidden_but_for_its_toolchains(start_box, home, monkeypatch):
    put(home.parent / "shared.txt", "shared\n")
    monkeypatch.setattr(toolchains, "_SYSTEM", [*toolchains._SYSTEM, home.parent])
    monkeypatch.setenv("PATH", f"{nvm(home).parent}:/usr/bin:/bin")
    box = start_box()

    assert box.out(f"node; cat {home.parent}/shared.txt") == "node of the user\nshared\n"
    assert box.run(f"grep -rl private {home}").output == ""


def test_a_private_folder_inside_a_toolchain_is_hidden(start_box, home, monkeypatch):
    tool = nvm(home)
    state = put(tool.parent.parent / "state/database").parent
    monkeypatch.setenv("PATH", f"{tool.parent}:/usr/bin:/bin")

    assert start_box(private=(state,)).out(f"node; ls -A {state}") == "node of the user\n"


def test_an_activated_virtual_environment_is_left_out(start_box, home, monkeypatch):
    tool = install(home / "project/.venv", "python3")
    put(home / "project/.venv/pyvenv.cfg")
    monkeypatch.setenv("PATH", f"{tool.parent}:/usr/bin:/bin")

    assert not start_box().run(f"test -e {tool}").ok


def test_a_company_certificate_bundle_is_there_without_its_neighbours(start_box, home, monkeypatch):
    (link := home / "bundle.pem").symlink_to(put(home / "certificates/company.pem", "company roots\n"))
    put(home / "certificates/client.key")
    monkeypatch.setenv("SSL_CERT_FILE", str(link))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(link.resolve()))
    monkeypatch.setenv("SSL_CERT_DIR", str(home))
    box = start_box()

    assert box.out('cat "$SSL_CERT_FILE" "$NODE_EXTRA_CA_CERTS"') == "company roots\n" * 2
    assert box.run(f"grep -rl private {home}").output == ""


def test_a_mirror_address_is_passed_on_unless_it_holds_a_password(start_box, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://mirror.invalid/simple")
    monkeypatch.setenv("GOPROXY", "https://me:password@mirror.invalid")

    assert start_box().out('echo "$PIP_INDEX_URL [$GOPROXY]"') == "https://mirror.invalid/simple []\n"


def test_a_missing_bubblewrap_says_how_to_install_it(start_box, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(Failed) as raised:
        start_box()

    assert raised.value.failure.origin == "infra"
    assert "apt install bubblewrap" in str(vars(raised.value.failure))
    assert list(tmp_path.glob("boxes/*/run/*")) == []


@pytest.mark.parametrize(
    ("complaint", "advice"),
    [("No permissions to create new namespace", "unprivileged_userns_clone"), ("Bad day", "mutirao doctor")],
)
def test_a_bubblewrap_that_cannot_start_refuses_before_any_model_call(mutirao, model, tmp_path, complaint, advice):
    put(tmp_path / "broken/bwrap", f"#!/bin/sh\necho 'bwrap: {complaint}' >&2\nexit 1\n")

    result = mutirao(*mutirao.run_arguments(), env={"PATH": f"{tmp_path}/broken:{mutirao.env['PATH']}"}, expect=1)

    said = " ".join((result.out + result.err).split())
    assert complaint in said and advice in said
    assert model.requests == []


def test_the_way_to_a_toolchain_under_tmp_cannot_be_moved(start_box, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        tool = nvm(Path(folder))
        monkeypatch.setenv("PATH", f"{tool.parent}:/usr/bin:/bin")

        assert start_box().out(f"mv {folder} /tmp/elsewhere 2>/dev/null || ls {tool}") == f"{tool}\n"
