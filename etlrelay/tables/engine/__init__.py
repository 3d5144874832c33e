"""Steps that need the whole table.

Arrow groups and sorts what fits in memory. Beyond that, and to join, DuckDB is asked. Outside
`Query`, it gets only keys and row numbers, and answers with row numbers. Arrow then fetches those
rows, so that no name, type or value depends on what DuckDB can hold.
"""
