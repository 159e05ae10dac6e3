"""The `proofs` extra. The rest of this package cannot be imported without it."""

from importlib.util import find_spec

INSTALL = "`pip install '.[proofs]'` in Foresign's checkout"


def is_installed() -> bool:
    return all(map(find_spec, ("cvc5", "rstr")))
