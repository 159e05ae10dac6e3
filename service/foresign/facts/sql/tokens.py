"""What SQL's tokens show that its tree does not.

sqlglot is lenient, and renames or drops some calls as it builds its tree. A database may also end a comment or a string
somewhere else, and run what sqlglot skipped. So calls are taken from the tokens, and only plain comments and strings
are accepted.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

# To MySQL, `--x` is no comment and `/*! x */` is code. PostgreSQL nests comments, and ends one at a carriage return.
PLAIN_GAP = re.compile(
    r"(?:[ \t\r\n]++|--(?:[ \t][^\r\n]*+|-++[^\r\n]*+)?(?:\r?\n|\Z)|/\*(?![!+]|M!)(?:(?!/\*|\*/).)*+\*/)*+", re.DOTALL
)
EXECUTABLE_COMMENT = re.compile(r"/\*M?!\d*(.*?)\*/", re.DOTALL)
SETTING_DEPENDENT = re.compile(r"""\\['"`]|\A[uU]&|\A(?:'{3}|"{3})[^'"]|\]\]|\0""")
# As in `1e1from`, `$1delete` and SQLite's `$a(...)`.
RUNS_TOGETHER = re.compile(
    r"(?!0[xXbB][\da-fA-F]+\b)\$?\.?\d++(?:\.\d*+)?+(?:[eE][-+]?\d++)?+[^\W\d]|(?<!:)[$@:#][\w:]*+(?<=\w)\("
)
QUOTED = frozenset(
    {TokenType.STRING, TokenType.IDENTIFIER, TokenType.HEREDOC_STRING, TokenType.RAW_STRING, TokenType.DCOLON}
)
NAME = re.compile(r"[^\W\d][\w$]*")
# Words that stand before a bracket without calling anything.
SYNTAX = re.compile(
    "against|all|and|any|apply|array|as|between|by|case|check|cluster|columns|conflict|cube|default|distinct|else|except|exists"
    "|filter|from|group|having|ilike|in|include|index|inherits|intersect|interval|into|is|join|key|lateral|like|limit"
    "|materialized|not|offset|on|or|over|partition|pivot|primary|range|recursive|returning|rollup|row|select|set|sets"
    "|some|table|then|top|union|unique|unpivot|using|value|values|when|where|with|zone"
)
# sqlglot takes these for aliases where a database would begin another statement, as T-SQL does with no semicolon.
VERBS = re.compile(
    "alter|backup|checkpoint|create|dbcc|declare|delete|deny|disable|drop|enable|exec|execute|grant|insert|into|kill"
    "|merge|reconfigure|restore|revoke|select|set|shutdown|table|truncate|update|use|waitfor|writetext|updatetext"
)
VERBS_AS_ALIAS = re.compile("begin|commit|rollback|revert|save|setuser|send|receive|open|close|deallocate|bulk")
CLOSING = frozenset({TokenType.R_PAREN, TokenType.R_BRACKET})
VALUES = frozenset({TokenType.NUMBER, TokenType.STRING})
BEFORE_VALUE = frozenset(TokenType[name] for name in ("EQ", "NEQ", "GT", "GTE", "LT", "LTE", "LIKE", "ILIKE", "OFFSET"))


def is_swallowed(token: Token, before: Token | None, commands: set[TokenType]) -> bool:
    """After a word such as EXPLAIN, the rest of the statement comes as one string with no true position."""
    return before is not None and before.token_type in commands and token.token_type is TokenType.STRING


def lexical_doubts(text: str, tokens: list[Token], commands: set[TokenType], *, has_escapes: bool) -> Iterator[str]:
    position, before = 0, None
    for token in tokens:
        if is_swallowed(token, before, commands) and before and text[before.end + 1 :].lstrip().startswith(token.text):
            position = text.index(token.text, before.end + 1) + len(token.text)
        else:
            if not PLAIN_GAP.fullmatch(text, position, token.start) or token.token_type is TokenType.HINT:
                yield "it has a comment that a database may read differently"
            position, written = token.end + 1, text[token.start : token.end + 1]
            if SETTING_DEPENDENT.search(written if has_escapes else written.replace("\\", "_")) or (
                " " in token.text and "/*" in written and written[0].isalpha()
            ):
                yield "it has a quoted text that a database may read differently"
            if token.token_type not in QUOTED and RUNS_TOGETHER.match(text, token.start):
                yield "it has a number or a parameter that a database may end elsewhere"
        before = token
    if not PLAIN_GAP.fullmatch(text, position):
        yield "it has a comment that a database may read differently"


def form_of(tokens: list[Token]) -> tuple[object, ...]:
    """The tokens, without the numbers and strings that something is compared with."""
    return tuple(
        token.token_type
        if token.token_type in VALUES and before.token_type in BEFORE_VALUE
        else (token.token_type, token.text)
        for before, token in pairwise([*tokens[:1], *tokens])
    )


def calls_in(tokens: list[Token], trees: list[exp.Expr], types: set[TokenType]) -> Iterator[str]:
    """Each name that stands before a bracket, but for those that the tree shows to be tables, aliases or types."""
    if all(token.token_type is not TokenType.L_PAREN for token in tokens):
        return
    named = {
        identifier.meta.get("start")
        for tree in trees
        for identifier in tree.find_all(exp.Identifier)
        if isinstance(identifier.parent, exp.TableAlias | exp.Index | exp.Constraint)
        or (isinstance(identifier.parent, exp.Table) and not identifier.parent.args.get("hints"))
    }
    for at, (token, following) in enumerate(pairwise(tokens)):
        name, is_quoted = token.text.lower(), token.token_type is TokenType.IDENTIFIER
        if at and token.token_type is TokenType.DOT and tokens[at - 1].token_type in CLOSING and following.text != "*":
            yield following.text.lower()  # to PostgreSQL, `(x).f` is `f(x)`
        if following.token_type is not TokenType.L_PAREN or token.start in named:
            continue
        if at > 1 and tokens[at - 1].token_type is TokenType.DOT:
            schema = tokens[at - 2].text.lower()
            yield name if schema == "pg_catalog" else f"{schema}.{name}"
        elif name == "table" and [token.token_type for token in tokens[at + 2 : at + 3]] != [TokenType.VAR]:
            yield name  # Snowflake's names a table by a string
        elif is_quoted or (
            (token.token_type is TokenType.VAR or NAME.fullmatch(name))
            and not SYNTAX.fullmatch(name)
            and not _is_type(tokens, at, types)
        ):
            yield name


def _is_type(tokens: list[Token], at: int, types: set[TokenType]) -> bool:
    """As in `varchar(20)`, and not `date(created)`."""
    inside = [token.token_type for token in tokens[at + 2 : at + 4]]
    return tokens[at].token_type in types and inside in (
        [TokenType.NUMBER, following] for following in (TokenType.R_PAREN, TokenType.COMMA)
    )
