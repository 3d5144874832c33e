"""`Pipe`: a step whose calls may overlap, be retried and be rejected."""
