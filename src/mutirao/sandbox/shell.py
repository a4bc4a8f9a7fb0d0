"""What the shell in any sandbox is told."""

from collections.abc import Mapping
from shlex import quote

from mutirao.sandbox.sandbox import CHANNEL, HOME, PROXY_PORT, WORKSPACE

_PROXY_URL = f"http://127.0.0.1:{PROXY_PORT}"
_ENVIRONMENT = {
    "HOME": HOME,
    "USER": "agent",
    "LANG": "C.UTF-8",
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), _PROXY_URL),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1,0.0.0.0,sandbox"),
    # Nobody is there to page, edit or answer.
    "TERM": "dumb",
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), "true"),
    **dict.fromkeys(("CI", "NO_COLOR", "PYTHONUNBUFFERED"), "1"),
    "GIT_TERMINAL_PROMPT": "0",
    # An edit within a second that keeps a file's size would leave stale bytecode in force.
    "PYTHONDONTWRITEBYTECODE": "1",
    # Tools that call home would each raise an approval.
    **dict.fromkeys(("DO_NOT_TRACK", "PIP_DISABLE_PIP_VERSION_CHECK", "NEXT_TELEMETRY_DISABLED"), "1"),
    **dict.fromkeys(("npm_config_update_notifier", "npm_config_audit", "npm_config_fund"), "false"),
    # The system's packages are read-only here, so pip falls back to the private home.
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    # Download caches stay out of the home, which is copied into every sandbox.
    "PIP_CACHE_DIR": "/tmp/cache/pip",
    "UV_CACHE_DIR": "/tmp/cache/uv",
    "npm_config_cache": "/tmp/cache/npm",
}
_PROJECT_PATH = (f"{WORKSPACE}/.venv/bin", f"{WORKSPACE}/node_modules/.bin", f"{HOME}/.local/bin")

# Each command gets its number as its limit on file locks. Linux ignores that limit and every descendant
# inherits it, so it marks what to kill even after a process has left its group.
# All are stopped before any is killed, or a shell that saw its child die would go on to its next command.
# The project's variables are set in this same shell, hence the odd names.
FUNCTIONS = rf"""
__setsid=$(command -v setsid) __grep=$(command -v grep) __shell=$(command -v bash || command -v sh)
export SHELL=$__shell
if ulimit -x >/dev/null; then __locks=-x __processes=-u; else __locks=-w __processes=-p; fi
become() {{
    ulimit $__locks $1; cd {WORKSPACE}; exec $__setsid $2 $__shell {CHANNEL}/$1.sh </dev/null
}}
kill_marked() {{
    for _ in 1 2 3 4 5; do
        __files=$($__grep -ls "^Max file locks  *[0-9]*  *$1 " /proc/[0-9]*/limits)
        for __signal in STOP KILL; do
            for __file in $__files; do
                __file=${{__file#/proc/}}
                kill -s $__signal "${{__file%/limits}}"
            done
        done
    done
}}
"""


def exports(path: str, *layers: Mapping[str, str]) -> str:
    """Values travel in the shell's input, where no process list shows them. A later layer beats an earlier one."""
    env = {**_ENVIRONMENT, "PATH": ":".join((*_PROJECT_PATH, path))}
    for layer in layers:
        env |= layer
    return "".join(f"export {name}={quote(value)}\n" for name, value in env.items())


def in_background(command: str) -> str:
    return f'"${{BASH:-sh}}" -c {quote(command)}\necho "[exited with status $?]"'


def in_own_name(output: str, number: int) -> str:
    return output.replace(f"{CHANNEL}/{number}.sh:", "bash:")
