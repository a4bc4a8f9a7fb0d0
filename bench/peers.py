"""The systems that Mutirão is measured beside, each in an environment of its own."""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench.rig import SCRATCH

PROGRAMS = Path(__file__).with_name("agents")
_UV = os.environ.get("UV", "uv")


@dataclass(frozen=True)
class Peer:
    name: str
    packages: str
    version: str = platform.python_version()

    @cached_property
    def python(self):
        venv = SCRATCH / self.name.replace(" ", "-")
        if not venv.exists():
            subprocess.run(
                [_UV, "venv", "-q", "--no-project", "--python", _interpreter(self.version), venv], check=True
            )
        install = [_UV, "pip", "install", "-q", "--compile-bytecode", "--python", venv]
        subprocess.run([*install, *self.packages.split()], check=True)
        return venv / "bin" / "python"


MINI = Peer("mini-swe-agent 2.4.6", "mini-swe-agent==2.4.6")
OPENHANDS = Peer("OpenHands SDK 1.58.2", "openhands-sdk==1.58.2 openhands-tools==1.58.2", "3.12")
DBOS = Peer("DBOS 3.9.0", "dbos==3.9.0")
LANGGRAPH = Peer(
    "LangGraph 1.3.6",
    "langgraph==1.3.6 langgraph-checkpoint-sqlite==3.2.0 langgraph-checkpoint-postgres==3.3.1 psycopg[binary,pool]",
)


def quiet(folder):
    """No telemetry, no downloads, and nothing kept outside `folder`."""
    return {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "DO_NOT_TRACK": "1",
        "LANGSMITH_TRACING": "false",
        "MSWEA_GLOBAL_CONFIG_DIR": str(folder / "mini-settings"),
        "MSWEA_SILENT_STARTUP": "1",
        "OH_PERSISTENCE_DIR": str(folder / "openhands-settings"),
        "OPENHANDS_SUPPRESS_BANNER": "1",
        "LOG_LEVEL": "ERROR",
    }


def _interpreter(version):
    """Ours where it will do. Another comes from conda-forge if micromamba is here, and otherwise from uv."""
    if platform.python_version().startswith(version):
        return sys.executable
    if not shutil.which("micromamba"):
        return version
    if not (prefix := SCRATCH / f"python-{version}").exists():
        create = ["micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", f"python={version}"]
        subprocess.run(create, check=True)
    return prefix / "bin" / "python"
