"""The systems that Mutirão is measured beside, each in an environment of its own."""

import os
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
    interpreter: str = sys.executable  # or a version, which uv finds

    @cached_property
    def python(self):
        venv = SCRATCH / self.name.replace(" ", "-")
        if not venv.exists():
            subprocess.run([_UV, "venv", "-q", "--no-project", "--python", self.interpreter, venv], check=True)
        install = [_UV, "pip", "install", "-q", "--compile-bytecode", "--python", venv]
        subprocess.run([*install, *self.packages.split()], check=True)
        return venv / "bin" / "python"


MINI = Peer("mini-swe-agent 3.1.0", "mini-swe-agent==3.1.0")
OPENHANDS = Peer("OpenHands SDK 1.73.1", "openhands-sdk==1.73.1 openhands-tools==1.73.1", "3.14")
DBOS = Peer("DBOS 3.9.0", "dbos==3.9.0")
LANGGRAPH = Peer(
    "LangGraph 1.3.7",
    "langgraph==1.3.7 langgraph-checkpoint-sqlite==3.2.0 langgraph-checkpoint-postgres==3.3.1 psycopg[binary,pool]",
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
