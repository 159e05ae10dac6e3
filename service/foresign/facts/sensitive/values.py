"""Whether a value is a secret, going by its name and its looks.

Source code is full of names such as `password`, so the value has to look like a secret, and not like code, a message or
a placeholder.
"""

import re
from enum import Enum, auto
from functools import lru_cache

from foresign.facts.sensitive.detector import reads_as_path, reads_as_words


class Holds(Enum):
    """What a name says of its value."""

    PASSWORD = auto()
    """A person chose it, so it may be short and plain."""
    MAYBE_PASSWORD = auto()
    """As under `password_billing`, but also `password_label`. A plain word does not count."""
    KEY = auto()
    MAYBE_KEY = auto()
    """Only a value that is plainly random counts."""


PASSWORD_WORDS = r"""pass(?:word|wd|phrase)|pwd|(?:[_."'-]|require)pass(?:word|wd|phrase)?"""  # noqa: S105
KEY_WORDS = (
    r"secret(?:[_-]?(?:key[_-]?base|keys?|string))?|token|credential|key-data|dockerconfigjson"
    r"|(?:api|app|access|account|private|signing|encryption|master|auth|license|subscription)[_-]?keys?"
)
MAYBE_KEY_WORDS = (
    r"(?-i:_KEY|_PAT)|(?:stripe|openai|anthropic|gemini|sendgrid|mailgun|service[_-]?role|admin|client|hmac|jwt)[_-]?key"
    r"|(?:php|j|asp\.net_)sess(?:ion)?id|(?-i:sessionid)|connect\.sid|session[_-]?cookie"
)
# What may follow those words, as in `DB_PASSWORD_PROD`, `apiKeyLive` and `TOKEN2`.
SUFFIX = r"(?:(?:[_-]|(?-i:[A-Z0-9]))[A-Za-z0-9_-]*)?"
NAME = re.compile(rf"({PASSWORD_WORDS}|^pass)|({KEY_WORDS})|{MAYBE_KEY_WORDS}".encode(), re.IGNORECASE)
STAGE = re.compile(
    rb"(?:[_-]?(?:prod(?:uction)?|stag(?:e|ing)|dev(?:elopment)?|test|qa|uat|live|local|old|new|admin|root|ro|rw"
    rb"|primary|secondary|replica|backup|confirm(?:ation)?|plain|b(?:ase)?64|\d))*",
    re.IGNORECASE,
)
# These tell of a secret, and hold none.
DESCRIPTION = re.compile(
    rb"(?:id|name|file|path|dir|ur[il]|endpoint|host|arn|ref|type|hash|digest|sha\d*|checksum|fingerprint|version"
    rb"|regexp?|re|pattern|format|chars|alphabet|prefix|address|account|mint|contract|command|cmd|at|time|date|expiry"
    rb"|encryption|algorithm|method|policy|mode|hint|label|field|length|page|server|port|link)s?\Z",
    re.IGNORECASE,
)
# These hold a place in a list, or are the name of something.
NOT_SECRET_NAME = re.compile(
    rb"(?:page|next|prev|continuation|cursor|sync|progress|idempotency|cancel\w*|old)[_-]?(?:token|pwd)"
    rb"|(?:render|shadow|depth|compiler?|forward|backward|first|second|last|next|low|high|band)[_-]pass\Z"
    rb"|(?:public|pub|publishable|site|host|gpg|cache|storage|object|s3|primary|foreign|partition|sort|row|routing"
    rb"|idempotency|project|issue|lock|meta|context|state)_key",
    re.IGNORECASE,
)
PLACEHOLDER = re.compile(
    rb"\$[({]|`|\{\w*+(?:![rs])?\}|\{\{|%\(|^%\w+%?$|^[<\[{(].*[>\]})]$|\.\.\.|\*\*\*|xxxx|://|\[redacted:|\(hidden|&lt;"
    rb"|change.?(?:me|this)|your[ _-]|placeholder|dummy|^(?:example|sample|fake|none|null|undefined|true|false)",
    re.IGNORECASE,
)
VERSION = re.compile(rb"(?:workspace:|npm:[\w@/.-]+@)?(?:[\^~<>=v]* ?\d+(?:\.[\dx*]+){1,2}(?:-[a-z][\w.]*)?[ |,]*)++")
VARIABLE_OR_PATH = re.compile(rb"[~.]*(?:/[a-z0-9_.-]+)+|\$[A-Z_]+\d?|\$[a-z_]+\d?")
NAMES_ITSELF = re.compile(rb"pass(?:word|wd|phrase)|secret|token|key|credential", re.IGNORECASE)
CODE = re.compile(rb"[(\[{]|^[*&!-]|[)}\]:]$|^[A-Za-z_]\w*+\??\.[A-Za-z_]")
CALL_OR_MEMBER = re.compile(
    rb"""\w[(\[](?:[\w"')\]]|\+\+|$)|\):?$|^[a-z_]+(?:\.[a-z_]+)+(?:$|:)|^(?:this|self)\.|\)=>|^[A-Za-z]{1,2}&&|^/\^"""
)
# Short parts keep a variable such as `hashPwd` from reading as words.
VARIABLE = re.compile(
    rb"(?:[a-z]+(?:[A-Z][a-z]+)*(?:Pwd?|Pass(?:wd|word)?)|(?:[a-z]+_)+(?:pwd?|pass(?:wd|word)?)\d?)"
    rb"|_*[A-Za-z]*(?:Key|Token|Secret)[A-Za-z]{0,12}(?<![A-Z]{2})"
    rb"|(?:pwd|pass(?:wd|word)?)(?:[A-Z][a-z]+|_[a-z]+)+|(?:u?int|float|bytes?|Uint|pass(?:word|wd))\d{1,2}[A-Za-z_]*"
)
# A type such as `string` has too few vowels to read as a word, and a regular expression looks random.
TYPE_OR_PATTERN = re.compile(
    rb"[?*&]?(?:(?:(?:[A-Za-z][a-z]*)?(?:[A-Z][a-z]{2,}){0,2}S|(?:[a-z]+(?:_|::))?s)tr(?:ing)?|STRING)"
    rb"(?:[?!]|\[\]|\|null|\|undefined)*|/\^[\[(\\].*"
)
COMMON_WORD = re.compile(
    rb"required|optional|disabled|enabled|redacted|encrypted|incorrect|anonymous|username|postgres", re.I
)
# What a form says of its password field, in the languages that are most often beside English in a project.
MESSAGE = re.compile(
    r"\b(?:char(?:acter)?s?|digits?|letters?|symbols?|length|least|min(?:imum)?|max(?:imum)?|must|should|invalid|enter"
    r"|required?|expire[sd]|attempts?|passwords?)\b"
    r"|\b(?:cara[ct]|zeichen|tekens|tecken|znak)|символ|文字|字符|\d+ ?(?:位|자)".encode(),
    re.IGNORECASE,
)
GRAMMAR = re.compile(rb"\b(?:the|an?|is|are|to|of|for|or|and|in|on|not?|with|you|this|that|be|de|la|le|el|der|die)\b")
DIGIT = re.compile(rb"\d")


@lru_cache(maxsize=4096)
def holds(name: bytes) -> Holds | None:
    if NOT_SECRET_NAME.search(name):
        return None
    likely = None
    for word in NAME.finditer(name):
        suffix = name[word.end() :]
        if STAGE.fullmatch(suffix):
            return Holds.PASSWORD if word[1] else Holds.KEY if word[2] else Holds.MAYBE_KEY
        is_same_word = word[0].isupper() and suffix[:1].isalpha()  # as in `TOKENIZER`
        if re.fullmatch(SUFFIX.encode(), suffix) and not is_same_word and not DESCRIPTION.search(suffix):
            likely = Holds.MAYBE_PASSWORD if word[1] else Holds.MAYBE_KEY
    return likely


def is_secret(name: bytes, value: bytes, *, is_literal: bool) -> bool:
    """`is_literal` says that the value cannot be a variable's name."""
    if not (kind := holds(name)) or len(value) < 6 or PLACEHOLDER.search(value) or VERSION.fullmatch(value):
        return False
    if TYPE_OR_PATTERN.fullmatch(value.rstrip(b")}:")) or VARIABLE_OR_PATH.fullmatch(value):
        return False
    is_words = reads_as_words(value)
    if is_words and value.startswith((b"$", b"/", b"~", b".")):
        return False
    if not is_literal and ((CODE if is_words else CALL_OR_MEMBER).search(value) or VARIABLE.fullmatch(value)):
        return False
    has_digit = bool(DIGIT.search(value))
    is_name = is_words and bool(NAMES_ITSELF.search(value)) and not value[-1:].isdigit()
    if kind is Holds.MAYBE_KEY:
        return is_random(value)
    if kind is Holds.MAYBE_PASSWORD and (
        b" " in value or not has_digit or is_name or not value.isascii() or value.isdigit()
    ):
        return is_random(value)
    if kind is Holds.KEY:
        looks_made = not is_words or (is_literal and has_digit and not is_name)
        return len(value) >= 12 and looks_made and b" " not in value and value.isascii() and not value.isdigit()
    if b" " in value or not value.isascii():
        return _is_passphrase(value)
    if NAMES_ITSELF.fullmatch(value) or COMMON_WORD.fullmatch(value):
        return False
    if not is_words or has_digit:
        return is_literal or not is_name
    is_phrase = is_literal and value.count(b"-") >= 2 and not is_name
    return is_phrase or (len(value) >= (8 if is_literal else 16) and value.isalpha() and value.islower())


def is_random(value: bytes) -> bool:
    """As a key that a program made is."""
    if len(value) < 16 or not re.fullmatch(rb"[\w+/=.~%:!@#$^&*-]+", value) or PLACEHOLDER.search(value):
        return False
    has_mix = (DIGIT.search(value) and re.search(rb"[A-Za-z]", value)) or (value.isalpha() and not value.isupper())
    is_path = reads_as_path(value) or re.search(rb"\.[a-z]{2,4}\Z", value)
    return bool(has_mix and not is_path and not reads_as_words(re.sub(rb"%[0-9A-F]{2}", b"-", value)))


def is_encoded(value: bytes) -> bool:
    """Whether it is base64, and no word, number or path that happens to be valid as that."""
    if len(value) % 4 or not re.fullmatch(rb"[A-Za-z0-9+/]{2,}={0,2}", value):
        return False
    is_plain = value.isdigit() or value.islower() or (value.isalpha() and value.istitle()) or reads_as_path(value)
    return value.endswith(b"=") or not is_plain


def _is_passphrase(value: bytes) -> bool:
    if MESSAGE.search(value) or value != value.strip():
        return False
    if DIGIT.search(value):
        return value.count(b" ") <= 5
    return bool(re.fullmatch(rb"[a-z]{3,}(?: [a-z]{3,}){3,7}", value)) and not GRAMMAR.search(value)
