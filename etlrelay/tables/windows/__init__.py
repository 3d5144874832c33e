"""`Window`: items or rows gathered by their own times. Only its tables need pyarrow."""
