"""One file for each coding agent, named as on the command line. Its `HOST` is a subclass of `Host`."""
