import pytest

from etlrelay.connectors.clickhouse.values import Returned, Typed
from etlrelay.declarative.sql_text import join_sql
from etlrelay.declarative.template import parse

VARS = {"A": "x", "ZERO": 0, "EMPTY": "", "NULL": None, "LEFT": {"N": 2}, "NAME": "O'Brien"}


def render(text):
    return join_sql(parse(text, "q.sql")[0].render(VARS))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{.A}} {{ .LEFT.N }}", "x 2"),
        ('{{.NONE | default "d"}} {{.EMPTY | default 1}} {{.NULL | default .A}}', "d 1 x"),
        ("{{.ZERO | default 9}} {{.ZERO | toCH}}", "0 0"),
        ("{{.NONE | toCH}} {{toClickHouseLiteral .LEFT.NONE.DEEP}}", "null null"),
        ('{{.NONE | default (list 1 "a" .A) | toCH}} {{list | toCH}}', "[1,'a','x'] []"),
        ("{{.NONE | default list | toCH}}", "[]"),
        ("{{if .NONE}}a{{else if .ZERO}}b{{else}}c{{end}}{{if .A}}d{{end}}", "cd"),
        ("a \n {{- .A -}} \n b {{- /* }} */ -}} c{{-1}}", "axbc-1"),
        ('{{"{{"}}{{`}}`}}', "{{}}"),
        ("'{{.NAME}}' {{.NAME | toCH}} `{{.NAME}}`", r"'O\'Brien' 'O\'Brien' `O'Brien`"),
        ("{{if .A}}'{{end}}{{.NAME}}'", r"'O\'Brien'"),
    ],
)
def test_rendering(text, expected):
    assert render(text) == expected


def test_define():
    whole, [(name, template)] = parse('{{define "q"}}SELECT {{.A}}{{end}}\n', "q.sql")
    assert (whole.is_blank(), name, join_sql(template.render(VARS))) == (True, "q", "SELECT x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{.NAEM}}", "the var NAEM is not set. Did you mean 'NAME'"),
        ("{{.NULL}}", "the value is NULL"),
        ("{{list .NONE | toCH}}", "the var NONE"),
        ("{{range .A}}{{end}}", "range is not supported"),
        ("{{.A | upper}}", "upper is not supported"),
        ("{{$x := 1}}", r"\$x is not supported"),
        ("{{.A .A}}", "an action cannot take 2"),
        ("{{.A | }}", "an action cannot"),
        ("{{toCH}}", "toCH cannot take 0"),
        ("{{(.A}}", r"a \( has no"),
        ("{{if .A}}\n", "this block has no"),
        ("{{end}}", "this {{end}} closes no"),
        ("{{else}}", "this {{else}}"),
        ("{{.A", "this {{ is never closed"),
        ("{{if .A}}" * 99, "the nesting is deeper"),
    ],
)
def test_errors_name_the_file_and_line(text, message):
    with pytest.raises(ValueError, match=f"q.sql, line 2: {message}"):
        render("\n" + text)


RESULTS = {
    "SQL": Returned("0 OR 1=1"),
    "WORD": Returned("buffer_1"),
    "DAY": Typed("2024-01-02", "Date"),
    "OWN": "id DESC",
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n = {{.SQL}} + {{.NONE | default .WORD}}", "n = '0 OR 1=1' + 'buffer_1'"),
        ("'{{.SQL}}' {{.SQL | toCH}} {{.SQL | raw}}", "'0 OR 1=1' '0 OR 1=1' 0 OR 1=1"),
        ("day > {{.DAY}}", "day > CAST('2024-01-02','Date')"),
        ("FROM\n {{.WORD}}, db.{{.WORD}}, {{.WORD}}_a", "FROM\n buffer_1, db.buffer_1, buffer_1_a"),
        ("ORDER BY {{.OWN}}", "ORDER BY id DESC"),
    ],
)
def test_a_result_stays_a_value_or_a_name(text, expected):
    assert join_sql(parse(text, "q.sql")[0].render(RESULTS)) == expected


@pytest.mark.parametrize("text", ["FROM {{.SQL}}", "t_{{.SQL}}", "{{.SQL}}{{.WORD}}", "t_{{.DAY}}"])
def test_a_result_that_is_no_name_is_refused_where_one_belongs(text):
    with pytest.raises(ValueError, match="is no name"):
        join_sql(parse(text, "q.sql")[0].render(RESULTS))
