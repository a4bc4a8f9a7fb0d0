"""What of the host a bubblewrap sandbox sees: its toolchains and trust store, read-only, and no more."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

_SYSTEM = [Path(name) for name in ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")]
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
# The rest of /etc holds secrets, which the sandbox of an engine run by root could read.
_ETC = """alternatives ld.so.cache ld.so.conf ld.so.conf.d ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates
    pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf crypto-policies localtime timezone os-release
    debian_version mime.types protocols services terminfo fonts java* python3* perl maven/m2.conf maven/logging
    php chromium.d"""
_TOOLS = """python3 python node npm go cargo rustc java mvn gradle ruby php dotnet deno bun uv pyenv rbenv asdf mise
    elixir erl zig gcc clang make cmake rg git"""
_VERSION_MANAGERS = {
    ".pyenv": "PYENV_ROOT",
    ".rbenv": "RBENV_ROOT",
    ".nodenv": "NODENV_ROOT",
    ".asdf": "ASDF_DATA_DIR",
    ".volta": "VOLTA_HOME",
}
_TRUST_VARIABLES = """SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT NODE_EXTRA_CA_CERTS
    GIT_SSL_CAINFO CARGO_HTTP_CAINFO"""
_PLAIN_VARIABLES = """PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_INDEX_URL UV_DEFAULT_INDEX NPM_CONFIG_REGISTRY
    npm_config_registry COREPACK_NPM_REGISTRY GOPROXY PYENV_VERSION RUSTUP_TOOLCHAIN TZ"""


@dataclass(frozen=True)
class Toolchains:
    mounts: tuple[Path, ...]
    masks: tuple[Path, ...]  # private folders that lie inside a mount
    stubs: tuple[Path, ...]  # programs to replace with one that does nothing
    path: tuple[str, ...]
    env: dict[str, str]
    python: Path  # the engine's own interpreter, which is always in view


def plain_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """A URL with a password in it is a credential, and those never reach an agent."""
    return {name: environ[name] for name in _PLAIN_VARIABLES.split() if "@" not in environ.get(name, "@")}


def trust_files(environ: Mapping[str, str]) -> dict[str, Path]:
    paths = {name: Path(environ.get(name, "")) for name in _TRUST_VARIABLES.split()}
    return {name: path for name, path in paths.items() if path.is_absolute() and path.is_file()}


def discover(environ: Mapping[str, str], private: Iterable[Path]) -> Toolchains:
    """`private` names the folders that must stay out of sight wherever they are."""
    home = Path(environ.get("HOME") or "/nonexistent").resolve()
    private = [folder.resolve() for folder in private]
    python = Path(sys.executable).resolve()
    mounts = [*_SYSTEM, *(found for name in _ETC.split() for found in Path("/etc").glob(name))]
    env = plain_variables(environ)
    path: list[str] = []
    # As in /usr/home/me. The "home" of a service account can be a folder of the system's programs.
    home_is_masked = home.is_dir() and _inside(home.parent, _SYSTEM) and str(home) not in _SYSTEM_PATH

    def in_private(folder: Path) -> bool:
        return any(folder.resolve().is_relative_to(secret) for secret in private)

    def shown_by(path: Path, roots: Iterable[Path]) -> bool:
        masked = home_is_masked and path.is_relative_to(home)
        return _inside(path, (root for root in roots if not (masked and home.is_relative_to(root))))

    def add_installation(bin_folder: Path) -> None:
        prefix = bin_folder.parent
        shared = home.is_relative_to(prefix) or prefix in (home / ".local", Path("/opt")) or prefix.name == ".cargo"
        whole = bin_folder.name in ("bin", "shims") and not shared
        if whole and ((prefix / "lib").is_dir() or (prefix / "pkg").is_dir() or prefix.name in _VERSION_MANAGERS):
            mounts.append(prefix)
            if variable := _VERSION_MANAGERS.get(prefix.name):
                env[variable] = str(prefix)
        else:
            # A folder of all sorts, such as ~/bin, may hold scripts with passwords in them.
            mounts.extend(bin_folder / tool for tool in (*_TOOLS.split(), *_companions(bin_folder)))

    for entry in map(Path, environ.get("PATH", "").split(os.pathsep)):
        if not entry.is_absolute() or in_private(entry) or (entry.parent / "pyvenv.cfg").exists():
            continue  # an activated virtual environment belongs to some other project
        tools = [entry / tool for tool in _TOOLS.split() if os.access(entry / tool, os.X_OK)]
        for folder in dict.fromkeys([entry, *(tool.resolve().parent for tool in tools)] if tools else []):
            if not shown_by(folder, _SYSTEM) and not in_private(folder):
                add_installation(folder)
        if tools:
            path.append(str(entry))
    if not shown_by(python, _SYSTEM):
        mounts += [Path(sys.base_prefix).resolve() / "lib", python]
        add_installation(python.parent)
    if (rustup := Path(environ.get("RUSTUP_HOME") or home / ".rustup")).is_dir():
        mounts.append(rustup)
        env["RUSTUP_HOME"] = str(rustup)
    for name in (*_TRUST_VARIABLES.split(), "JAVA_HOME"):
        if (location := Path(environ.get(name, ""))).is_absolute() and location.exists():
            mounts += [location, location.resolve()]
            env[name] = str(location)

    roots: list[Path] = []
    for mount in sorted({mount for mount in mounts if mount.exists()}):
        if not shown_by(mount, roots) and (mount in _SYSTEM or not home.is_relative_to(mount)):
            roots.append(mount)
    masks = [folder for folder in private if folder.is_dir() and shown_by(folder, roots)]
    masks += [home] if home_is_masked else []
    # These run after each `pip install` or `gem install`, and would fail it on finding the shims read-only.
    rehashers = (root / "libexec" / f"{root.name[1:]}-rehash" for root in roots if root.name in _VERSION_MANAGERS)
    stubs = [program for program in rehashers if program.is_file() and not program.is_symlink()]
    path = list(dict.fromkeys([*path, *_SYSTEM_PATH, str(python.parent)]))
    return Toolchains(tuple(roots), tuple(masks), tuple(stubs), tuple(path), env, python)


def _companions(folder: Path) -> list[str]:
    """The programs that come with a toolchain, under names that vary."""
    patterns = ("cargo-*", "rust*", "clippy*", "python3.*", "uvx", "npx", "pnpm", "yarn", "gofmt", "poetry")
    return [found.name for pattern in patterns for found in folder.glob(pattern)]


def _inside(path: Path, roots: Iterable[Path]) -> bool:
    return any(path.parts[: len(root.parts)] == root.parts for root in roots)  # is_relative_to is far slower
