"""Between bytes and tables. Knows no path."""
