"""Credentials that can be told by their form alone."""

import base64
import re
from contextlib import suppress

from foresign.facts.sensitive.detector import Detector, Span, ends_word, reads_as_path, reads_as_words, starts_word

B62, B64URL, HEX = "[A-Za-z0-9]", "[A-Za-z0-9_-]", "[a-f0-9]"
B64 = r"(?:[A-Za-z0-9+/]|\\/|%2[BF])"
SLASH = r"(?:\\?/|%2F)"

FORMATS = {
    "AWS access key": "(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}",
    "AWS Bedrock key": f"(?:ABSK|bedrock-api-key-){B64}{{100,}}=*",
    "Google API key": rf"AIza{B64URL}{{35}}|AQ\.A{B64URL}{{40,}}",
    "Google OAuth": rf"GOCSPX-{B64URL}{{28,}}|ya29\.[A-Za-z0-9_.-]{{40,}}",
    "Entra client secret": r"[A-Za-z0-9_~.]{3}\dQ~[A-Za-z0-9_~.-]{31,34}",
    "GitHub": f"gh[pousr]_{B62}{{36,}}|github_pat_[A-Za-z0-9_]{{60,}}",
    "GitLab": rf"(?:gl(?:pat|dt|rtr?|ptt|cbt|oas|ft|ffct|agent|imt|soat|wt)-|GR1348941){B64URL}{{20,}}"
    r"(?:(?:\.[0-9a-z]{2})?\.[0-9a-z]{9}\b)?",
    "Atlassian": "AT[AC]TT3[A-Za-z0-9_=-]{100,}",
    "Slack": r"xox[abeprs](?:\.xox[bp])?-\d+-[A-Za-z0-9-]{10,}|xapp-\d-[A-Za-z0-9-]{20,}",
    "Slack webhook": rf"hooks\.slack\.com{SLASH}(?:services|workflows|triggers)(?:{SLASH}{B62}{{5,}}){{3,4}}",
    "Discord webhook": rf"discord(?:app)?\.com{SLASH}api{SLASH}webhooks{SLASH}\d+{SLASH}{B64URL}{{60,}}",
    "Telegram": rf"\d{{8,10}}(?::|%3A)AA{B64URL}{{33}}",
    "Stripe": f"(?:[sr]k_(?:live|test)|sk_org(?:_live|_test)?)_{B62}{{20,}}|whsec_{B64}{{24,}}=*",
    "Square": f"sq0(?:atp|csp)-{B64URL}{{22,}}",
    "Shopify": "shp(?:at|ca|pa|ss)_[a-fA-F0-9]{32}",
    "OpenAI": f"sk-(?:proj|svcacct|admin|None)-{B64URL}{{32,}}|sk-{B62}{{32,}}",
    "Anthropic": rf"sk-ant-[a-z]+\d\d-{B64URL}{{32,}}",
    "OpenRouter": f"sk-or-v1-{HEX}{{64}}",
    "Hugging Face": f"hf_{B62}{{34,}}",
    "Groq": f"gsk_{B62}{{48,}}",
    "xAI": f"xai-{B62}{{70,}}",
    "Perplexity": f"pplx-{B62}{{48,}}",
    "Replicate": f"r8_{B62}{{37,}}",
    "npm": f"npm_{B62}{{36,}}",
    "PyPI": f"pypi-AgE{B64URL}{{50,}}",
    "RubyGems": f"rubygems_{HEX}{{48}}",
    "Docker": f"dckr_[po]at_{B64URL}{{27,}}",
    "SendGrid": rf"SG\.{B64URL}{{22}}\.{B64URL}{{43}}",
    "Twilio": f"SK{HEX}{{32}}",
    "Mailchimp": rf"{HEX}{{32}}-us\d\d?",
    "DigitalOcean": f"do[opr]_v1_{HEX}{{64}}",
    "Databricks": f"dapi{HEX}{{32}}",
    "Vault": rf"hv[sbr]\.{B64URL}{{24,}}",
    "Terraform": rf"{B62}{{14}}\.atlasv1\.{B64URL}{{60,}}",
    "Pulumi": f"pul-{HEX}{{40}}",
    "Doppler": rf"dp\.(?:pt|st|sa|ct)\.(?:[a-z0-9_-]+\.)?{B62}{{40,}}",
    "1Password": "ops_eyJ[A-Za-z0-9+/_-]{100,}=*",
    "age": "AGE-SECRET-KEY-1[A-Z0-9]{58}",
    "Tailscale": f"tskey-[a-z]+-{B62}{{8,}}-{B62}{{20,}}",
    "Supabase": f"sbp_{HEX}{{40}}|sb_secret_{B64URL}{{28,}}",
    "PlanetScale": f"pscale_(?:tkn|pw|oauth)_{B64URL}{{32,}}",
    "Grafana": f"glsa_{B62}{{32}}_{HEX}{{8}}|glc_{B64}{{32,}}=*",
    "Sentry": f"sntrys_[A-Za-z0-9+/=_]{{60,}}|sntryu_{HEX}{{64}}",
    "New Relic": "NRAK-[A-Z0-9]{27}",
    "Linear": f"lin_api_{B62}{{40}}",
    "Notion": f"ntn_{B62}{{40,}}",
    "Postman": f"PMAK-{HEX}{{24}}-{HEX}{{34}}",
    "Figma": f"figd_{B64URL}{{38,}}",
    "Foresign": f"fsg_{B64URL}{{43}}",
}
# These could be part of any long run of letters, so they must stand alone.
SHORT_PREFIX = re.compile(rb"A[A-Z]{3}|AIza|AQ\.|sk_org|sk-[^-]*$|SK|dapi|hf_|r8_|[a-f0-9]{32}-|....Q~")
WEBHOOK_HOST = re.compile(rb"(?:hooks\.slack|discord(?:app)?)\.com(?:%b[a-z]+)+%b" % (SLASH.encode(), SLASH.encode()))
MAX_KEY_BYTES, MAX_PREFIX_BYTES = 32 * 1024, 200
BREAK = rb"(?:\s|\\+[nr]|%0[AD]|%20|[\"'],?|\s\+)"
KEY_HEADER = rb"(?:(?:Proc-Type|DEK-Info|Version|Comment)(?:: |%3A%20)(?:[\w .,:/@-]|%2C){1,80}+)"
KEY_TEXT = rb"(?:[A-Za-z0-9+/=]|\\/|%2[BF]|%3D)"
# A viewer may put a number before each line, and a diff a sign.
KEY_LINE_START = rb"%b++(?:\d{1,7}+(?:\t|\\t|[:-]|\xe2\x86\x92)\s*+|[-#>*] ?)?" % BREAK
KEY_BODY = re.compile(rb"(?:%b%b)*+(?:(?:%b)?%b{40,}+)++" % (KEY_LINE_START, KEY_HEADER, KEY_LINE_START, KEY_TEXT))
KEY_END = re.compile(
    rb"(?:%b%b{1,39}+){0,2}(?:%b)?-{4,5}END[A-Z0-9 %%+]{1,60}-----" % (KEY_LINE_START, KEY_TEXT, KEY_LINE_START)
)
KEY_RUN = re.compile(rb"%%0[AD]|%%20|\\+[nrt]|(%b++)" % KEY_TEXT)
KEY_CUT = re.compile(rb"%b%b{1,39}+(?=\0|\Z)" % (KEY_LINE_START, KEY_TEXT))
ENDS_LINE = re.compile(rb"""[\r\n"'\\%]|-----END|\0|\Z""")
KEY_MARKER = "(?:[ +]|%20)(?:[A-Z0-9]+(?:[ +]|%20))*PRIVATE(?:[ +]|%20)KEY(?: BLOCK)?-----"


def _confirm_token(text: bytes, start: int, end: int) -> list[Span]:
    token = text[start:end]
    if b"xxxxxxxx" in token.lower():
        return []
    if host := WEBHOOK_HOST.match(token):
        return [(start + host.end(), end)]
    is_doubtful = SHORT_PREFIX.match(token) and not (starts_word(text, start) and ends_word(text, end))
    return [] if is_doubtful else [(start, end)]


def _confirm_jwt(text: bytes, start: int, end: int) -> list[Span]:
    with suppress(ValueError):
        if b'"alg"' in base64.urlsafe_b64decode(text[start:end].partition(b".")[0] + b"=="):
            return [(start, end)]
    return []


def key_lines(text: bytes, start: int, end: int) -> list[Span]:
    """The key's own text, without whatever else stands between its markers."""
    runs = [run.span(1) for run in KEY_RUN.finditer(text, start, end) if run[1]]
    lines = [(first, last) for first, last in runs if last - first >= 40 and _is_key_text(text[first:last])]
    if not lines:
        return []
    # The last line is shorter, and PGP adds a checksum.
    for first, last in runs:
        ends_line = ENDS_LINE.match(text, last) or (text[first - 1] == ord(" ") and first == lines[-1][1] + 1)
        if lines[-1][1] < first < lines[-1][1] + MAX_PREFIX_BYTES and ends_line and _is_end_of_key(text[first:last]):
            lines.append((first, last))
    return lines


def _is_key_text(run: bytes) -> bool:
    capitals = len(re.findall(rb"[A-Z]", run))
    return capitals >= 0.1 * len(run) and (b"AAAA" in run or not reads_as_path(run))


def _is_end_of_key(run: bytes) -> bool:
    is_a_name = reads_as_path(run) or run.islower() or run.isdigit() or (run.isalpha() and reads_as_words(run))
    return run.endswith((b"=", b"%3D")) or (len(run) >= 4 and not is_a_name)


def _confirm_key(text: bytes, start: int, end: int) -> list[Span]:
    """A key that was cut short is a key still. Its first line alone is only a word that programs look for."""
    body = KEY_BODY.match(text, end)
    if body and (closing := KEY_END.match(text, body.end())):
        return [(start, closing.end())]
    # A log, `grep` or `git blame` puts something before each line.
    reach = text[end : end + MAX_KEY_BYTES].partition(b"\0")[0].partition(b"-----BEGIN")[0]
    if closing := re.search(rb"-{4,5}END[A-Z0-9 ]{1,60}-----", reach):
        return key_lines(text, end, end + closing.end())
    return [(start, (KEY_CUT.match(text, body.end()) or body).end())] if body else []


def _confirm_end_of_key(text: bytes, start: int, end: int) -> list[Span]:
    """The last lines of a key, as `tail` prints them."""
    earlier, _, reach = text[max(start - MAX_KEY_BYTES, 0) : start].rpartition(b"\0")[2].rpartition(b"-----")
    return [] if b"-----BEGIN" in earlier[-60:] else key_lines(text, start - len(reach), start)


PRIVATE_KEYS = [
    Detector(f"-----BEGIN{KEY_MARKER}", _confirm_key),
    Detector(f"-----END{KEY_MARKER}", _confirm_end_of_key),
]
DETECTORS = [
    Detector("|".join(FORMATS.values()), _confirm_token, is_token=True),
    Detector(rf"eyJ{B64URL}{{10,}}\.{B64URL}{{2,}}\.{B64URL}*(?:\.{B64URL}+\.{B64URL}+)?", _confirm_jwt, is_token=True),
    *PRIVATE_KEYS,
]
