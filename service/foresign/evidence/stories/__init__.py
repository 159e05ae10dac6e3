"""A call with all of its records, as every page, export and search shows it."""
