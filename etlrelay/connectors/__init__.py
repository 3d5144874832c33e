"""Sources and sinks: files, SQL databases, ClickHouse and Iceberg."""
