"""Reading SQL for what it would do. Importing any module here loads the parser."""
