"""How much of a find may be masked in a call's arguments, which a person reads to decide whether the call may run.

Any string may be a command, and its author may have dressed something harmful as a password. So:

1. A value is masked whole where it is certainly data. That is a setting with no operator on a line of its own, or a
   value in quotes that truly open there, assigned to a name or given to a program that takes passwords.
2. Anywhere else, what a shell or a database acts on stays in view, with each piece that could name a program, a file or
   a host. The other pieces are masked.
"""

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

from foresign.facts.sensitive import tokens
from foresign.facts.sensitive.detector import Detector, Span, reads_as_path, reads_as_words

MAX_LEAD_BYTES = 400
# An expansion with no quotes of its own. Any other could end the quotes around it somewhere unexpected.
PLAIN_EXPANSION = rb"""\$\([^()"'`\\#]*+\)|\$\{\w++\}|`[^`"'\\]*+`"""
SHELL_TOKEN = re.compile(
    rb"""(?P<quoted>'[^']*+'|"(?:\\.|%b|(?!\$[({])[^"\\`])*+")|(?P<separator>[\n;&|])|(?P<heredoc><<)"""
    rb"""|\\.|(?<![^\s;&|(])#[^\n]*+|%b|(?P<doubtful>\$'|\$\{|["'`])""" % (PLAIN_EXPANSION, PLAIN_EXPANSION),
    re.DOTALL,
)
ASSIGNMENT = re.compile(
    rb"\s*(?:(?:export|local|readonly|const|let|var|final|static|private|String|ENV|-|\w+=[\w./:-]*) +)*"
    rb"""[\w.$"'\[\]-]+(?:: \w+)? *(?::=|=>|=|:)\s*[bru]?"""
)
# No blank parts two words in these, so a shell could not read them as a program with its arguments.
CALL_OR_OBJECT = re.compile(rb"""\s*(?:(?:[\w.]+ = |await |return )*[\w.]+\(|\{ ?"\w+": ?)(?:[,:] |[^\s<>$])*""")
CLIENT = re.compile(
    rb"\s*(?:sudo )?(?:(?P<curl>curl)|wget|mysql\w*|mariadb[\w-]*|mongo\w*|redis-cli|(?:docker|podman|az) login"
    rb"|helm|kubectl create secret|sshpass(?= -p ?\Z)|(?i:(?:create|alter) (?:role|user)))\s"
)
# No password is worth hiding one of these for: a substitution, a second command with arguments, a flag or a path.
COMMAND_LIKE = re.compile(rb"\$[({]|`|[;&|<>].*\s|\s.*[;&|<>]|\s[-/~.]|[;&|<>][.~]*/[a-z]{2}")
RUNS_A_VARIABLE = re.compile(rb"""(?:^|[;&|(]|\beval|\s-c)[ \t]*+["']?\$\{?(\w++)\}?["']?(?:$|[;&|)]| [^=])""", re.M)
SETTING_BEFORE = re.compile(rb"(?:\A|(?<!\\)\n) *(?:export |- )?[\w.-]+(?:=|: | = )\Z")
LINE_END = re.compile(rb"\r?\n|\Z")
OPERATOR = re.compile(rb"""[\s;|&`()<>'"\\]|\$\{|\.\./|/\*""")

SYNTAX = rb"""[\s;|&`()<>'"\\#$]|--|/\*"""
PIECE = re.compile(rb"(?P<syntax>(?:%b)*+)(?P<word>(?:(?!%b).)*+)" % (SYNTAX, SYNTAX), re.DOTALL)
BEFORE_A_PROGRAM = re.compile(rb"""(?:[\n;|&`(]|\S=[ \t])[\s"']*\Z""")
HOST = rb"(?:[a-z0-9-]++\.)+(?:[a-z]{2,}+|\d{1,3}+)(?![a-z0-9-])"
HOST_AFTER_USER = re.compile(rb"@(?:%b|[a-z0-9-]++[,:/])" % HOST)


@dataclass(frozen=True)
class Quoted:
    statement: int
    """Where the statement that holds it begins."""
    start: int
    end: int


class Argument:
    """One string of a call's arguments."""

    def __init__(self, text: bytes) -> None:
        self._text = text

    def maskable(self, detector: Detector, start: int, end: int) -> list[Span]:
        text = self._text
        if detector in tokens.PRIVATE_KEYS:
            return tokens.key_lines(text, start, end)
        if detector.is_token:
            if text.endswith((b"://", b"@"), 0, start) and b"@" not in text[end : end + 16]:
                return []  # it stands where a host does
            if domain := re.search(rb"\.[a-z0-9-]{1,63}\.[a-z]{2,24}\Z", text[start:end]):
                end = start + domain.start()
            return [part.span() for part in re.compile(rb"(?:[^-]|-(?!-)(?<!--))+").finditer(text, start, end)]
        if detector.is_own and not re.search(SYNTAX, text[start:end].replace(b" ", b"")):
            return [(start, end)]
        if self._is_plain_setting(start, end) or self._is_quoted_data(start, end):
            return [(start, end)]
        return self._harmless_pieces(start, end)

    def _is_plain_setting(self, start: int, end: int) -> bool:
        """Alone on its line, a value without operators is only assigned, whatever it looks like."""
        has_line = SETTING_BEFORE.search(self._text, max(start - 80, 0), start) and LINE_END.match(self._text, end)
        return bool(has_line and not OPERATOR.search(self._text, start, end) and not self._runs_a_variable)

    def _is_quoted_data(self, start: int, end: int) -> bool:
        value, quoted = self._text[start:end], self._quotes_around(start, end)
        if not quoted or quoted.start - quoted.statement > MAX_LEAD_BYTES:
            return False
        if COMMAND_LIKE.search(value) or self._runs_a_variable:
            return False
        lead, fills_quotes = self._text[quoted.statement : quoted.start - 1], (quoted.start, quoted.end) == (start, end)
        if fills_quotes and (ASSIGNMENT.fullmatch(lead) or CALL_OR_OBJECT.fullmatch(lead)):
            return True
        client = CLIENT.match(lead)
        return bool(client and (fills_quotes or client["curl"]) and not HOST_AFTER_USER.search(value))

    def _harmless_pieces(self, start: int, end: int) -> list[Span]:
        text, spans = self._text, []
        before = text[max(start - 40, 0) : start]
        is_quoted = before.endswith((b'"', b"'")) and self._quotes_around(start, end)
        if host := HOST_AFTER_USER.search(text, start, end):
            end = host.start()
        pieces = [piece for piece in PIECE.finditer(text, start, end) if piece[0]]
        if self._runs_a_variable and (len(pieces) > 1 or _could_be_a_name(text[start:end])):
            before = b";"
        for piece in pieces:
            syntax, word = piece["syntax"], piece["word"]
            is_first = piece.start() == start
            is_program = BEFORE_A_PROGRAM.search(before + syntax if is_first else syntax)
            has_arguments = is_program and text[piece.end() : min(piece.end() + 1, end)].isspace()
            if re.search(rb"\s", syntax) or has_arguments:
                break
            if not word or reads_as_path(word) or (re.fullmatch(HOST, word) and not before.endswith(b"=")):
                continue
            is_file, is_variable = re.search(rb"[<>]", syntax), syntax.endswith(b"$") and word.isupper()
            if (is_file and reads_as_words(word)) or (
                (is_program or is_file or is_variable) and _could_be_a_name(word)
            ):
                continue
            spans.append(piece.span("word"))
        # Quotes keep it from being acted on, and were it read a second time, it would name nothing.
        is_all_masked = len(spans) == sum(bool(piece["word"]) for piece in pieces)
        if spans and is_quoted and is_all_masked and not re.search(rb"""[\s"'`]|\$[({]""", text[start:end]):
            return [(start, end)]
        return spans

    def _quotes_around(self, start: int, end: int) -> Quoted | None:
        after = bisect_right(self._quoted, start, key=lambda quoted: quoted.start)
        return self._quoted[after - 1] if after and end <= self._quoted[after - 1].end else None

    @cached_property
    def _quoted(self) -> list[Quoted]:
        """What a shell would take as quoted, up to the first place where that is in doubt."""
        found, statement, has_heredoc = [], 0, False
        for token in SHELL_TOKEN.finditer(self._text):
            if token["doubtful"] or (has_heredoc and b"\n" in (token["quoted"] or b"")):
                break
            if token["quoted"]:
                found.append(Quoted(statement, token.start() + 1, token.end() - 1))
            elif token["separator"]:
                statement = token.end()
            elif token["heredoc"]:
                has_heredoc = True
        return found

    @cached_property
    def _runs_a_variable(self) -> bool:
        """Whether it sets a variable, and uses that as a command."""
        run = set(RUNS_A_VARIABLE.findall(self._text))
        return bool(run) and not run.isdisjoint(re.findall(rb"\b(\w++)=", self._text))


def _could_be_a_name(word: bytes) -> bool:
    """Of a program, a file or a variable. Case says little, as macOS finds `rm` under `Rm`."""
    digits = len(re.findall(rb"\d", word))
    if not re.fullmatch(rb"[\w.+*?{},/~\[\]-]+", word) or word.isdigit():
        return False
    if re.search(rb"\.[a-z]{2,4}\Z", word):
        return True
    if len(word) >= 16 and word.isalnum() and not word.islower() and not reads_as_words(word):
        return False
    return digits == 0 or (digits == 1 and (word.islower() or reads_as_words(word)))
