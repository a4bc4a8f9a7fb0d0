"""The OpenHands SDK with its own scripted model, keeping each event in a file."""

import json
import sys

from openhands.sdk import Action, Agent, Conversation, Message, Observation, TextContent, Tool, ToolDefinition
from openhands.sdk.llm import MessageToolCall
from openhands.sdk.testing import TestLLM
from openhands.sdk.tool import ToolExecutor, register_tool
from workload import report

current = None


class FetchAction(Action):
    step: int


class FetchObservation(Observation):
    pass


class Fetching(ToolExecutor):
    def __call__(self, action, conversation=None):
        return FetchObservation.from_text(text=current.fetch(action.step))


class FetchTool(ToolDefinition[FetchAction, FetchObservation]):
    @classmethod
    def create(cls, conv_state=None):
        types = {"action_type": FetchAction, "observation_type": FetchObservation}
        return [cls(description="Fetch a kilobyte.", executor=Fetching(), **types)]


class Instant(TestLLM):
    def completion(self, *arguments, **options):
        current.ask_in_thread(self.call_count)
        return super().completion(*arguments, **options)


def reply(step):
    call = MessageToolCall(id=f"call{step}", name="fetch", arguments=json.dumps({"step": step}), origin="completion")
    return Message(role="assistant", content=[], tool_calls=[call])


def agent():
    replies = [*map(reply, range(current.steps)), Message(role="assistant", content=[TextContent(text="Done.")])]
    conversation = Conversation(
        Agent(llm=Instant.from_messages(replies), tools=[Tool(name=FetchTool.name)]),
        workspace=sys.argv[1],
        persistence_dir=f"{sys.argv[1]}/openhands",
        max_iteration_per_run=current.steps + 10,
        visualizer=None,
        stuck_detection=False,
    )
    conversation.send_message("Fetch")
    conversation.run()


def play(case):
    global current
    current = case
    case.in_threads(agent)


register_tool(FetchTool.name, FetchTool)
report(play)
