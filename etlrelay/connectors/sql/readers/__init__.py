"""How each database is read. `general.Reader` is the interface, and the general path."""
