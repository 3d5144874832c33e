"""ClickHouse, in this process through chdb or on a server through clickhouse-connect."""
