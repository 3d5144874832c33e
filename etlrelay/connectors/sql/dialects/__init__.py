"""What differs between databases. `general.Dialect` is the interface, and the general path."""
