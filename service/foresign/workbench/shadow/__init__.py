"""A second pack, which judges live calls afterwards and decides nothing.

keeper.py   on the server's loop: the queue, the pace, reloading and storing
judge.py    on a thread of its own: the pack, and its answer for each call
"""
