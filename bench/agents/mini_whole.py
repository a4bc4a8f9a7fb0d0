"""mini-swe-agent through its Python API, with its own default prompts, saving its trajectory at each step."""

import sys

import yaml
from minisweagent import package_dir
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

defaults = yaml.safe_load((package_dir / "config" / "mini.yaml").read_text())
del defaults["agent"]["mode"]
model = LitellmModel(
    model_name="openai/scripted", cost_tracking="ignore_errors", context_window=1_000_000, **defaults["model"]
)
agent = DefaultAgent(model, LocalEnvironment(**defaults["environment"]), output_path=sys.argv[1], **defaults["agent"])
agent.run("Greet the world")
