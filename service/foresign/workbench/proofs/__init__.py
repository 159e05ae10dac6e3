"""Asking a solver what Cedar packs do with every call.

extra.py       whether the solver is installed
logic.py       formulas and the solver
values.py      Cedar's values, when they depend on the call
unknowns.py    the parts of a call that are free
schemas.py     what a schema says of them
world.py       any call to one capability
translate.py   a rule as two formulas: it matches, it fails
outcome.py     `decide`, over those formulas
examples.py    from a solver's answer to a call that the real engine confirms (with samples.py and guesses.py)
edits.py       what an edit to facts.toml does to a proof
compare.py     two packs
lints.py       rules that have no effect

Whatever is not modelled is left free. So the solver may find a call that cannot be, but never overlooks one that can.
"""
