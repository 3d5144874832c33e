"""`col`: expressions over the columns of a batch."""
