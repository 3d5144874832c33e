{{define "last_stored_id"}}
WITH (SELECT icepq_field_bound_values('{{.TABLE}}', 'id')) AS bounds
SELECT
    throwIf(bounds.error::String = 'table does not exist', 'no table yet', 8888::Int16) AS _absent,
    arrayMax(arrayMap(upper -> upper::Int64, bounds.value[].upper)) AS LAST_ID
{{end}}

{{/* The last row of one poll gives LAST_ID to the next. */}}
{{define "new_ranges"}}
WITH assumeNotNull((SELECT id FROM url('{{.API}}/latest', JSONEachRow, 'id Int64'))) AS latest
SELECT
    arrayJoin(range(toInt64({{.LAST_ID | default 0}} + 1), latest + 1, 100)) AS FIRST_ID,
    least(FIRST_ID + 99, latest) AS LAST_ID
LIMIT 10
{{end}}

{{define "fetch_range"}}
CREATE TABLE range_{{.FIRST_ID}} ENGINE = Memory AS
SELECT * FROM url(
    '{{.API}}/readings/{{.FIRST_ID}}/{{.LAST_ID}}', JSONEachRow,
    'id Int64, sensor String, celsius Float64'
)
{{end}}

{{define "create_buffer"}}
CREATE TABLE buffer AS range_{{.FIRST_ID}}
{{end}}

{{define "append_range"}}
INSERT INTO buffer SELECT * FROM range_{{.RIGHT.FIRST_ID}}
{{end}}

{{define "drop_range"}}
DROP TABLE range_{{.RIGHT.FIRST_ID}} SYNC
{{end}}

{{define "extend_buffer"}}
SELECT {{.LEFT.FIRST_ID | default .RIGHT.FIRST_ID}} AS FIRST_ID, {{.RIGHT.LAST_ID}} AS LAST_ID
{{end}}

{{define "buffer_is_full"}}
SELECT count() >= {{.ROWS_PER_FILE | default 500}} AS value FROM buffer
{{end}}

{{define "close_buffer"}}
RENAME TABLE buffer TO buffer_{{.FIRST_ID}}
{{end}}

{{/* The run's UUID keeps the name apart from a file that a crashed run wrote and never committed. */}}
{{define "write_parquet"}}
INSERT INTO FUNCTION file('{{.TABLE}}/data/{{.FIRST_ID}}-{{.UUID}}.parquet', Parquet)
SELECT * FROM buffer_{{.FIRST_ID}} ORDER BY id
{{end}}

{{define "commit_file"}}
SELECT icepq_add('{{.TABLE}}', ['{{.FIRST_ID}}-{{.UUID}}.parquet']) AS _done
{{end}}

{{define "drop_buffer"}}
DROP TABLE buffer_{{.FIRST_ID}} SYNC
{{end}}
