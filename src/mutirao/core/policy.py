"""The decision on an action, with the rule that made it."""

import re
from collections.abc import Iterable
from dataclasses import field, replace
from typing import Literal

from mutirao.core import shell
from mutirao.core.actions import MINIMUM_ROLE, Action, Decision, Role, Verdict, has_role
from mutirao.core.flow import DECISIONS
from mutirao.core.images import unfamiliar_registry
from mutirao.core.permissions import Pattern, Permissions
from mutirao.core.shell import Command, Script, program
from mutirao.core.values import Value

Profile = Literal["sandboxed", "strict"]

CEILING_ACTIONS = frozenset({"merge", "container_remove", "raise_budget", "raise_parallelism", *DECISIONS})
CEILING_COMMANDS = tuple(
    Pattern("terminal", tuple(command.split()))
    for command in re.split(
        r",\s*",
        """sudo, doas, su, pkexec, git push, git send-pack, git lfs push, git subtree push, gh pr merge,
        gh release create, glab mr merge, npm publish, pnpm publish, yarn publish, yarn npm publish, bun publish,
        cargo publish, gem push, twine upload, python* -m twine upload, uv publish, poetry publish,
        hatch publish, flit publish, pdm publish, mvn* deploy, mvn* * deploy, gradle* publish, gradle* * publish,
        dotnet nuget push, docker push, docker image push, docker compose push, podman push, podman image push,
        kubectl apply, kubectl create, kubectl delete, kubectl patch, kubectl replace, kubectl rollout,
        helm install, helm upgrade, helm uninstall, helm push, terraform apply, terraform destroy,
        tofu apply, tofu destroy, pulumi up, cdk deploy, sam deploy, serverless deploy, fly deploy,
        flyctl deploy, vercel deploy, vercel --prod, netlify deploy, firebase deploy, wrangler deploy,
        gcloud app deploy, gcloud run deploy""",
    )
)

# Options that turn a reading program into one that writes or runs. A rule allows them only by naming them.
# sed, sort and git take any unambiguous start of a long option.
_RISKY_OPTIONS = {
    "find": r"-(delete|exec|execdir|ok|okdir|fls|fprint[0f]?)$",
    "git": r"--(output|exec?)(=|$)|--(ext-|upl|op(=|$|e))|-[a-zA-Z]{0,3}O",
    "rg": r"--(pre|hostname-bin)(=|$)",
    "sed": r"-[a-zA-Z]*i|--i",
    "sort": r"-[a-zA-Z]*o|--o|--co",
    "tree": r"-[a-zA-Z]*o",
}
_HAS_SUBCOMMANDS = frozenset({"cargo", "docker", "gh", "git", "go", "kubectl", "npm", "pip", "pnpm", "uv", "yarn"})


class Autonomy(Value):
    action_type: str  # or "*"
    verdict: Verdict
    seeded: bool = False  # set by the workflow, not by a person


class Context(Value, kw_only=True):
    role: Role | None
    by_agent: bool = True
    profile: Profile = "sandboxed"
    autonomy: tuple[Autonomy, ...] = ()
    permissions: Permissions = field(default_factory=Permissions)


def decide(action: Action, context: Context) -> Decision:
    """A deny at any stage wins. Otherwise the last stage with an opinion decides."""
    script = _parts(action)
    decision = Decision("ask", "no rule covers this action")
    for stage in (_minimum_role, _default, _autonomy, _registry, _permissions, _ceilings):
        if opinion := stage(action, script, context):
            if opinion.verdict == "deny":
                return opinion
            decision = opinion
    if decision.verdict == "ask":
        return replace(decision, always=_always(action, script, context))
    return decision


def _parts(action: Action) -> Script:
    """The pieces of an action that patterns judge one by one."""
    if action.type == "terminal":
        return shell.parse(action.subject)
    if action.type == "network":
        return Script([(host,) for host in action.subject.split()])
    if action.type == "mcp":  # the server, then the tool
        return Script([tuple(action.subject.split(" ", 1))])
    return Script([(action.subject,)])


def _minimum_role(action: Action, script: Script, context: Context) -> Decision | None:
    minimum = MINIMUM_ROLE[action.type]
    return (
        None
        if has_role(context.role, minimum)
        else Decision("deny", f"{action.type} needs the {minimum} role", lacks_role=True)
    )


def _default(action: Action, script: Script, context: Context) -> Decision | None:
    match action.type:
        case "terminal" if context.profile == "sandboxed":
            return Decision("allow", "sandboxed: the command is confined")
        case "terminal":
            return Decision("ask", "strict: the command is not on the allowlist")
        case "network":
            return Decision("ask", "a sandbox starts with no hosts")
        case "mcp":
            return Decision("ask", "an MCP server acts outside the sandbox")
        case "git_commit" | "scan":
            return Decision("allow", "it stays in the host's mirror")
        case "create_repository":
            return Decision("allow", "the person named this folder for it")
        case "open_pull_request":
            return Decision("allow", "its branch has been pushed")
        case "git_push" if "remote" in action.details:
            return Decision("ask", "pushing to a remote asks")
        case "git_push" if action.subject.startswith("mutirao/"):
            return Decision("allow", "a task's branch may be published locally")
    return None


def _autonomy(action: Action, script: Script, context: Context) -> Decision | None:
    if not context.by_agent:
        return None
    rules = {rule.action_type: rule for rule in context.autonomy}
    rule, wildcard = rules.get(action.type), rules.get("*")
    manual = wildcard is not None and wildcard.verdict != "allow"
    if rule is None or (manual and rule.seeded and rule.verdict == "allow"):
        rule = wildcard
    return Decision(rule.verdict, f"autonomy: {rule.action_type} is set to {rule.verdict}") if rule else None


def _registry(action: Action, script: Script, context: Context) -> Decision | None:
    registry = unfamiliar_registry(action.details.get("image", "")) if "pull" in action.details else None
    return Decision("ask", f"the image comes from {registry}") if registry and context.by_agent else None


def _permissions(action: Action, script: Script, context: Context) -> Decision | None:
    restrictions: tuple[Verdict, ...] = ("deny", "ask")
    for verdict in restrictions:
        if pattern := _first_catch(context.permissions.of(verdict, action.type), action, script):
            return Decision(verdict, f"permissions: {verdict} {pattern}")
    if script.opaque:
        return Decision("ask", "strict: the command cannot be read") if context.profile == "strict" else None
    allowed = context.permissions.of("allow", action.type)
    used = [next((rule for rule in allowed if _allows(rule, part)), None) for part in script.commands]
    if used and all(used):
        return Decision("allow", f"permissions: allow {', '.join(dict.fromkeys(map(str, used)))}")
    return None


def _ceilings(action: Action, script: Script, context: Context) -> Decision | None:
    if action.type in CEILING_ACTIONS:
        return Decision("ask", f"ceiling: {action.type} always needs a person")
    if action.type == "git_push" and "remote" in action.details and "ci_files" in action.details:
        return Decision("ask", "ceiling: pushing a change to CI files always needs a person")
    if action.type == "terminal" and (pattern := _first_catch(CEILING_COMMANDS, action, script)):
        return Decision("ask", f"ceiling: `{' '.join(pattern.tokens)}` always needs a person")
    return None


def _first_catch(patterns: Iterable[Pattern], action: Action, script: Script) -> Pattern | None:
    programs = {name for part in script.commands for name in (part[0], program(part[0]))}
    for pattern in patterns:
        if not pattern.tokens:
            return pattern
        verb = pattern.tokens[0]
        relevant = action.type != "terminal" or verb in programs or verb.endswith("*")
        if relevant and any(map(pattern.catches, script.commands)):
            return pattern
        unsure = script.opaque or (relevant and any(map(pattern.could_catch, script.commands)))
        if unsure and pattern.appears_in(action.subject):
            return pattern
    return None


def _allows(pattern: Pattern, command: Command) -> bool:
    if not pattern.matches(command):
        return False
    risky = _RISKY_OPTIONS.get(program(command[0]))
    if risky is None or pattern.tokens in ((), ("*",)):
        return True
    return all(word and (word in pattern.tokens or not re.match(risky, word)) for word in command[1:] if word != "")


def _always(action: Action, script: Script, context: Context) -> tuple[str, ...]:
    """Offer "always" only where storing the patterns would really settle this action."""
    allowed = context.permissions.of("allow", action.type)
    unsettled = [part for part in script.commands if not any(_allows(rule, part) for rule in allowed)]
    patterns = tuple(dict.fromkeys(Pattern(action.type, _remembered(action, part)) for part in unsettled))
    widened = replace(context, permissions=replace(context.permissions, allow=(*allowed, *patterns)))
    opinion = _ceilings(action, script, widened) or _permissions(action, script, widened)
    literal = not any("*" in token for pattern in patterns for token in pattern.tokens)
    return tuple(map(str, patterns)) if literal and opinion and opinion.verdict == "allow" else ()


def _remembered(action: Action, command: Command) -> tuple[str, ...]:
    """The verb and its subcommand. For an interpreter, that is the script or module it runs."""
    if action.type == "mcp":
        return tuple(word or "" for word in command)
    if action.type not in ("terminal", "network"):
        return ()
    verb, *rest = (word or "" for word in command[:3])
    if rest and (program(verb) in shell.SHELLS or re.fullmatch(r"python[\d.]*|node|ruby|perl", program(verb))):
        return (verb, *rest[: 2 if rest[0] == "-m" else 1])
    if rest and re.fullmatch(r"[a-z][\w:-]*", rest[0]):
        return (verb, rest[0])
    # After an option there is no telling which word is the subcommand, and the verb alone would allow them all.
    return tuple(word or "" for word in command) if program(verb) in _HAS_SUBCOMMANDS else (verb,)
