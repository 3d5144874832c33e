# Copies an API's readings into an Iceberg table, and resumes from whatever the table holds.
# Vars: API (its address) and TABLE (a folder).
Engine:
  Local:
    Settings:
      allow_custom_error_code_in_throwif: 1
      http_make_head_request: 0

Init:
  Queries:
    - last_stored_id#ignore-error-codes=8888

Source:
  Query: new_ranges
  PollInterval: {{.POLL_INTERVAL | default "100ms"}}
  StopOnEmpty: {{.STOP_ON_EMPTY | default true}}

Stages:
  # Ordered, so that the table never has a gap below its greatest id.
  - Execute:
      PoolSize: 4
      Ordered: true
      Queries: [fetch_range]

  - Buffer:
      Enter: create_buffer
      Queries: [append_range, drop_range, extend_buffer]
      Condition: buffer_is_full
      Leave: close_buffer
      MaxDuration: 5s

  - Execute:
      Queries: [write_parquet, commit_file, drop_buffer]

  - Debug:
      Id: committed
