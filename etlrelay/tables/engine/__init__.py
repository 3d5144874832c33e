"""Steps that need the whole table.

Outside `Query`, DuckDB gets only keys and row numbers, and answers with row numbers. Arrow then
fetches those rows, so that no name, type or value depends on what DuckDB can hold.
"""
