"""What an agent is told about a call that did not run: why, and what to do next. Never how to approve it."""

from foresign.model.call import Ruling
from foresign.model.decision import Cause, Effect
from foresign.model.text import visible

DO_NOT_RETRY = "Do not retry it or work around it; tell the user."
TRY_LATER = "Nothing was run. Try again later, and tell the user if it lasts."

NEXT_STEP = {
    Cause.UNKNOWN_CAPABILITY: 'Call chaoscore_inspect with target="capabilities" to see what exists.',
    Cause.INVALID_ARGUMENTS: "Correct the arguments and call again.",
    Cause.POLICY_ERROR: "Nothing was run. Check the arguments' types; otherwise tell the user.",
    Cause.ENGINE_DOWN: TRY_LATER,
    Cause.UNAVAILABLE: TRY_LATER,
    Cause.PAUSED: "Nothing was run. Stop, and tell the user.",
    Cause.ERASED: "Nothing was run. Tell the user; repeating the call would open a new request.",
    Cause.LIMIT: TRY_LATER,
    Cause.NOT_RECORDED: TRY_LATER,
}


def explain_refusal(ruling: Ruling, *, is_over_mcp: bool = True) -> str:
    return " ".join([_explain(ruling, is_over_mcp), *(f"({visible(note)})" for note in ruling.notes)])


def _explain(ruling: Ruling, is_over_mcp: bool) -> str:
    decision = ruling.decision
    reason = decision.reason.rstrip(".")
    if decision.effect is Effect.DENY:
        next_step = NEXT_STEP.get(decision.cause, DO_NOT_RETRY) if decision.cause else DO_NOT_RETRY
        if decision.cause is Cause.UNKNOWN_CAPABILITY and not is_over_mcp:
            next_step = "Tell the user that it must be declared under [external] in foresign.toml."
        return f"Denied: {reason}. {next_step}"
    advice = [f"Approval required: {reason}."]
    if ruling.approval_id:
        advice.append(
            f"Request {ruling.approval_id} is waiting for a person. Tell the user, and once it is approved,"
            " repeat this call with exactly the same arguments."
        )
    if ruling.needs_confirmation:
        advice.append("Ask the user, and if they agree, run it again with confirmed=true.")
    elif not ruling.approval_id:
        advice.append("Running it would ask a person to approve it.")
    return " ".join(advice)
