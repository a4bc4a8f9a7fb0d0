"""The one agent loop. Running, waking after a wait and recovering from a crash all come through here."""

from mutirao.agent.agent import Agent
from mutirao.agent.asking import ask_model, nudge
from mutirao.agent.calls import ask_for_hosts, execute, reconcile, take_reply
from mutirao.core.errors import Failure
from mutirao.core.steps import AskForHosts, AskModel, Execute, Finished, Nudge, Outcome, Reconcile, next_step


async def advance(agent: Agent) -> Outcome:
    """Move a run forward until it ends. One that has to wait is parked, and unwinds with Suspended."""
    while True:
        match next_step(agent.journal):
            case AskModel():
                agent.run.yield_to_drain()
                if reply := await ask_model(agent):
                    await take_reply(agent, reply)
            case Execute(call):
                await execute(agent, call)
            case Reconcile(call):  # started, but no outcome was recorded
                await reconcile(agent, call)
            case AskForHosts(result):
                ask_for_hosts(agent, result)
            case Nudge(problem):
                nudge(agent, problem)
            case Finished() | Failure() as outcome:
                return outcome
