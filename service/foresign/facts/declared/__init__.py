"""The facts themselves. To add one, add a file here that has `FACTS`."""
