"""The OpenHands SDK with its terminal tool, keeping each event in a file."""

import os
import sys

from openhands.sdk import LLM, Agent, Conversation, Tool
from openhands.tools.terminal import TerminalTool

llm = LLM(model="openai/scripted", base_url=os.environ["OPENAI_BASE_URL"], api_key=os.environ["OPENAI_API_KEY"])
conversation = Conversation(
    Agent(llm=llm, tools=[Tool(name=TerminalTool.name)]),
    workspace=".",
    persistence_dir=sys.argv[1],
    visualizer=None,
    stuck_detection=False,
)
conversation.send_message("Greet the world")
conversation.run()
conversation.close()
