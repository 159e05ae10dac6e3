"""`foresign doctor`: checking a whole set-up. Upstreams are started, but no tool is called."""
