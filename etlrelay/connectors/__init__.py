"""Files and their formats, SQL databases, ClickHouse and Iceberg."""
