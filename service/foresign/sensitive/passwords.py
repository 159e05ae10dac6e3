"""Credentials that can be told only by where they stand: in a link, or after a name such as `password`.

Source code is full of such names, so the value has to look like a secret, and not like code or a placeholder.
"""

import re

from foresign.sensitive.detector import Detector, Span, reads_as_words

# A person chose these, so they may be short and plain.
CHOSEN_NAME = r"""pass(?:word|wd|phrase)|pwd|(?:[_."'-]|require)pass"""
KEY_NAME = (
    r"secret(?:[_-]?(?:key[_-]?base|string))?|token|credential|key-data|dockerconfigjson"
    r"|(?:api|app|access|account|secret|private|signing|encryption|master|auth|license)[_-]?keys?"
)
NAME = re.compile(rf"(?:({CHOSEN_NAME}|^pass)|{KEY_NAME})\Z".encode(), re.IGNORECASE)
# These hold a place in a list, or are the name of something.
NOT_SECRET_NAME = re.compile(
    rb"(?:page|next|prev|continuation|cursor|sync|progress|idempotency|cancel\w*|old)[_-]?(?:token|pwd)\Z",
    re.IGNORECASE,
)
SECRET_DATA = "data of a Kubernetes Secret"
QUOTE, BREAK = r"""\\*["']""", r"(?:\s|\\+[nr])"
SEPARATORS = [
    rf"(?:{QUOTE})?,?{BREAK}+(?:{QUOTE})?value(?:{QUOTE})?(?:: ?|=)",  # a name in one field, and its value in the next
    rf"{QUOTE} \{{(?:{BREAK}+\w+ *= *\w+)*{BREAK}+default *= *",  # Terraform
    rf": [|>]-?{BREAK}+| = \({BREAK}*|: \w+ = |:-|{QUOTE}, ?",
    rf"(?:{QUOTE}|\x1b\[0m)?\]?(?:=|%3D|:[ \t]*| +(?::=|=>|=|:) +|>| )(?:\[)?",
]
VALUE = re.compile(rb"""[bru]?(\\*["'`])((?:(?!\1)[^\n\0]){4,512}+)\1|(?:[^\s\0"'\\&;,<>`]|\\[^nrt"']){6,512}+""")
REST_OF_VALUE = re.compile(rb"[\w+/=.-]*+")
WHOLE_LINE = re.compile(rb"""[^\s\0"'\\`]{6,512}+(?<![,;({\[)])(?=[ \t]*(?:[\r\n\0]|\\+[nr]|\Z))""")
PLACEHOLDER = re.compile(
    rb"\$[({]|`|\{\w*+\}|\{\{|%\(|^%\w+%?$|^[<\[{(].*[>\]})]$|\.\.\.|\*\*\*|xxxx|://|\[redacted:|\(hidden"
    rb"|change.?(?:me|this)|your[ _-]|placeholder|dummy|^(?:example|sample|fake|none|null|undefined|true|false)",
    re.IGNORECASE,
)
NAMES_ITSELF = re.compile(rb"pass(?:word|wd|phrase)|secret|token|key|credential", re.IGNORECASE)
CODE = re.compile(rb"[(\[{]|^[*&!-]|[)}\]:]$|^[A-Za-z_]\w*+\??\.[A-Za-z_]")
# A type such as `string` has too few vowels to read as a word, and a regular expression looks random.
TYPE_OR_PATTERN = re.compile(
    rb"[?*&]?(?:(?:[A-Za-z]*S|(?:[a-z]+(?:_|::))?s)tr(?:ing)?|STRING)(?:[?!]|\[\]|\|null|\|undefined)*|/\^[\[(\\].*"
)
COMMON_WORD = re.compile(
    rb"required|optional|disabled|enabled|redacted|encrypted|incorrect|anonymous|username|postgres", re.I
)


def is_secret(name: bytes, value: bytes, *, is_literal: bool) -> bool:
    """`is_literal` says that the value cannot be a variable's name."""
    if not (named := NAME.search(name)) or NOT_SECRET_NAME.search(name) or PLACEHOLDER.search(value) or len(value) < 6:
        return False
    if TYPE_OR_PATTERN.fullmatch(value.rstrip(b")}:")):
        return False
    is_words, has_digit = reads_as_words(value), bool(re.search(rb"\d", value))
    if (is_words and re.match(rb"[$/~.]", value)) or re.fullmatch(
        rb"[~.]*(?:/[a-z0-9_.-]+)+", value
    ):  # a variable, or a path
        return False
    if not is_literal and (
        re.search(rb"\w[(\[](?:[\w\"')\]]|$)|\):?$|^[a-z_]+(?:\.[a-z_]+)+$", value)
        if not is_words
        else CODE.search(value)
    ):
        return False
    is_name = is_words and bool(NAMES_ITSELF.search(value)) and not value[-1:].isdigit()
    if not named[1]:
        is_random = not is_words or (is_literal and has_digit and not is_name)
        return len(value) >= 12 and is_random and b" " not in value and value.isascii() and not value.isdigit()
    if b" " in value:
        return has_digit and value.count(b" ") <= 5
    if not is_words or has_digit:
        return is_literal or not (is_name or re.fullmatch(rb"(?:u?int|float|bytes?|Uint|pass(?:word|wd))\d+\w*", value))
    if NAMES_ITSELF.fullmatch(value) or COMMON_WORD.fullmatch(value) or not value.isascii():
        return False
    is_phrase = is_literal and value.count(b"-") >= 2 and not is_name
    return is_phrase or (len(value) >= (8 if is_literal else 16) and value.isalpha() and value.islower())


def _confirm_assigned(text: bytes, start: int, end: int) -> list[Span]:
    line = text[max(start - 60, 0) : start]
    before = re.match(rb"[\w.-]{0,30}", line[::-1])
    name = re.match(rb"""["']?[\w.-]*""", text[start:end])
    if not (before and name):
        return []
    whole_name, separator = before[0][::-1] + name[0], text[start + name.end() : end]
    line = line[: len(line) - before.end()]
    # A setting on a line of its own may hold any punctuation.
    is_line = separator.strip() in (b"=", b":") and re.search(rb"(?:^|\n|\\n?|\t)[ -]*(?:export )?\Z", line)
    if is_line and (whole := WHOLE_LINE.match(text, end)) and is_secret(whole_name, whole[0], is_literal=False):
        return [whole.span()]
    if not (found := VALUE.match(text, end)):
        return []
    if separator == b" " and not (
        whole_name.startswith(b"--") or line.endswith(b"ENV ") or (name[0] == b"PASSWORD" and found[1])
    ):
        return []
    span, after = found.span(2 if found[1] else 0), text[found.end() : found.end() + 2]
    if (separator == b">" and after != b"</") or (separator.rstrip(b" ").endswith((b",", b"[")) and not found[1]):
        return []
    if b"," in separator and b"value" not in separator:  # as in getenv("DB_PASSWORD", "..."), and not any list of names
        is_pair = name[0].isupper() or whole_name.startswith(b"--")
        return (
            [span]
            if is_pair
            and not reads_as_words(value := text[slice(*span)])
            and is_secret(whole_name, value, is_literal=True)
            else []
        )
    if separator == b":-" and text[span[1] - 1] == ord("}"):
        span = span[0], span[1] - 1
    value = text[slice(*span)]
    is_setting = separator in (b">", b":-") or (
        separator in (b"=", b"%3D") and (name[0].isupper() or after[:1] in (b"&", b";"))
    )
    if not is_secret(whole_name, value, is_literal=bool(found[1]) or (is_setting and not CODE.search(value))):
        return []
    return [(span[0], rest.end()) if len(value) >= 512 and (rest := REST_OF_VALUE.match(text, span[1])) else span]


def _confirm_in_link(text: bytes, start: int, end: int) -> list[Span]:
    user, _, password = re.split(rb"://|:\\/\\/", text[start : end - 1], maxsplit=1)[1].partition(b":")
    is_placeholder = re.fullmatch(rb"(?i)[a-z_-]*pass(?:word|wd|phrase)?|pwd?|secret|token|\$\w+|\d{1,5}/.*", password)
    is_stock_example = (user, password) in ((b"scott", b"tiger"), (b"foo", b"bar"))
    return (
        []
        if is_placeholder or is_stock_example or PLACEHOLDER.search(password)
        else [(end - 1 - len(password), end - 1)]
    )


def _confirm_authorization(text: bytes, start: int, end: int) -> list[Span]:
    value = re.split(rb" |%20", text[start:end])[-1]
    is_random = not reads_as_words(value) or (re.search(rb"[\d=]", value) and not NAMES_ITSELF.search(value))
    return [(end - len(value), end)] if is_random and not PLACEHOLDER.search(value) else []


def is_secret_member(name: str, value: str) -> bool:
    if name == SECRET_DATA:
        return bool(re.fullmatch(r"[A-Za-z0-9+/]{6,}={0,2}", value))
    return is_secret(name.encode(errors="replace"), value[:1024].encode(errors="replace"), is_literal=True)


def _after(lead: str, value: str = r"""[^\s\x00"'\\]{6,200}""", tail: str = "") -> Detector:
    """For a password that is known by what stands before it, and perhaps after."""
    parts = re.compile(f"(?s)(?:{lead})({value})(?:{tail})".encode())

    def confirm(text: bytes, start: int, end: int) -> list[Span]:
        found = parts.fullmatch(text, start, end)
        return [found.span(1)] if found and is_secret(b"password", found[1], is_literal=True) else []

    return Detector(f"(?:{lead})(?:{value})(?:{tail})", confirm)


IN_LINK = r"""[^\x00-\x20:/?#@"'<>\\]{0,128}:"""
DATABASES = r"postgres(?:ql)?|mysql|mariadb|mongodb(?:\+srv)?|rediss?|amqps?"
IN_COMMANDS = (
    r"""curl [^\n\x00]{0,200}?(?:-u|--user) ["']?[\w.@-]+:|(?:mysql|mariadb|mysqldump) [^\n\x00]{0,200}?-p["']?"""
    r"""|(?:sshpass|docker login)(?: [^\n\x00]{0,200}?)? -p ["']?|IDENTIFIED BY '"""
)
DETECTORS = [
    Detector(rf"(?i)(?:{CHOSEN_NAME}|{KEY_NAME})(?:{'|'.join(SEPARATORS)})", _confirm_assigned),
    Detector(
        rf"""(?:{DATABASES})://{IN_LINK}[^\x00-\x20"'<>\\]{{1,256}}@|:(?://|\\/\\/){IN_LINK}[^\x00-\x20/?#"'<>\\]{{1,256}}@""",
        _confirm_in_link,
    ),
    Detector(
        r"[Bb]earer(?: |%20)[\w.~+/=-]{20,}"
        r"""|(?i:authorization)\\*["']?: *\\*["']?(?:Basic|[Tt]oken) [\w+/=-]{12,}""",
        _confirm_authorization,
        is_token=True,
    ),
    _after(IN_COMMANDS),
    _after(r"jdbc:oracle:\w+:\w+/|\w:", r"""[^\s\x00"'\\@:]{6,100}""", r"@tcp\(|@(?://)?[\w.-]+:1521"),
]
