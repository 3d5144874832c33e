"""What the text formats share: blocks of records, and values to and from text."""
