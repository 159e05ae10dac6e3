"""A second pack, which judges live calls afterwards and decides nothing.

It has a process of its own, as Cedar holds the interpreter while it works and would hold up the calls.

supervisor.py   in the server: the queue, reloading and storing
messages.py     what passes between the two
judge.py        in that process: the pack, and its answer for each call
findings.py     what it has found, in the database
"""
