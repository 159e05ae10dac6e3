"""Stopping a command that runs until it is told to."""

import asyncio
import os
import signal
import threading

LAST_RESORT_SECONDS = 15


def stop_on_signal(drain: float) -> asyncio.Event:
    stop = asyncio.Event()
    # A database that has frozen would hold up the shutdown for ever. Nothing acknowledged is lost by leaving.
    last_resort = threading.Timer(drain + LAST_RESORT_SECONDS, os._exit, [1])
    last_resort.daemon = True

    def on_signal() -> None:
        if not stop.is_set():
            last_resort.start()
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    return stop


def stop_thread_on_signal() -> threading.Event:
    """For a command that has no event loop."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
