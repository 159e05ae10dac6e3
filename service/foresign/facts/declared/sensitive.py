"""Credentials and personal data in a call's arguments."""

from foresign.errors import ArgumentError, ScanError
from foresign.facts.declared.addresses import strings_of
from foresign.facts.fact import BOOLEAN, Fact, FactContext, list_of, one_of
from foresign.facts.sensitive.scanner import MASK


def _sensitive(context: FactContext) -> list[str]:
    detectors = context.facts_file.all_detectors
    try:
        return detectors.scanner(detectors.classes).classes_in(context.interpretations)
    except ScanError as error:
        raise ArgumentError(f"the arguments cannot be scanned: {error.message}") from None


FACTS = [
    Fact(
        "sensitive",
        "The [detector classes](../policy/masking.md#what-is-found) found in the arguments, such as `credential`",
        lambda facts_file: list_of(one_of("detector class", facts_file.all_detectors.classes)),
        _sensitive,
        is_steady=True,
    ),
    Fact(
        "holds_mask",
        "Whether an argument holds a [mask](../policy/masking.md), such as `[redacted:credential]`",
        lambda _: BOOLEAN,
        lambda context: any(MASK.search(text) for _, text in strings_of(context.interpretations)),
        is_steady=True,
    ),
]
