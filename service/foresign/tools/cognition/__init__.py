"""`cognition.*`: requests to a language model. They send data out, so they pass the gate like any other call."""
