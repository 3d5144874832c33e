import pytest

from etlrelay import Pipeline, load_pipeline
from etlrelay.declarative.file import PipelineFile
from etlrelay.declarative.secrets import Secrets

SOURCE = "Source: {Query: q}\n"
BOMB = "Finalizer:\n  - &a0 [1]\n" + "".join(
    f"  - &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def test_keys_in_any_case_and_one_warning_for_those_without_meaning(write, caplog):
    text = """
        engine: {LOCAL: {Bundles: [x], BinaryPath: y, logging: {}}}
        StartupProbe: {}
        source: {query: by_file, pollinterval: 1m30s}
        stages:
          - debug:
            ChanSize: 3
          - Execute: {Queries: [by_file.sql]}
    """
    path = write(text)
    path.with_name("by_file.sql").write_text("\ufeffSELECT 1")
    assert isinstance(load_pipeline(path), Pipeline)
    [warning] = caplog.messages
    assert all(key in warning for key in ("Bundles", "BinaryPath", "StartupProbe", "ChanSize"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            SOURCE + "Stages:\n- Execute:\n    Queries: [q]\n    PoolSiez: 2",
            r"line 5: Stages\[0\].Execute.PoolSiez: unknown key. Did you mean 'PoolSize'",
        ),
        ("Source:\n  Query: qq", "line 2: Source.Query: no .sql file .* Did you mean 'q'"),
        ("Source: {Query: 'q#ignore-errors=1'}", "unknown option 'ignore-errors'"),
        ("Source: {Query: 'q#ignore-failure=maybe'}", "write the options as"),
        ("Source: {Query: q, PollInterval: 30}", "PollInterval: expected a duration"),
        (SOURCE + "Stages: [{Debug: {}, Sleep: {Duration: 1s}}]", "a stage is one of"),
        (SOURCE + "Engine: {Local: {}, Remote: {Dsn: 'http://x'}}", "not both"),
        (SOURCE + "Engine: {Remote: {Dsn: 'tcp://x:9000'}}", "HTTP port"),
        (SOURCE + SOURCE, "line 2: Source is given twice"),
        (SOURCE + SOURCE.lower(), "line 2: source: the key is given twice"),
        ("Stages: []", "Source: Field required"),
        (SOURCE + "a: b: c", "line 2: not valid YAML"),
        (SOURCE + "Finalizer: !!python/name:os.system", "not valid YAML"),
        (SOURCE + "PromAddr: {{.NONE}}", "line 2: the var NONE is not set"),
        ("", "expected keys"),
        (SOURCE + BOMB, "aliases expand"),
        (SOURCE + "Finalizer: &a [*a]", "nested more than"),
        (SOURCE + "Finalizer: " + "[" * 5000, "nested more than"),
        (SOURCE + "#" * 2**20, "larger than the limit"),
    ],
    ids=range(19),
)
def test_errors_name_the_file_and_the_key_or_line(write, text, message):
    with pytest.raises(ValueError, match=f"pipeline.yaml.*{message}"):
        load_pipeline(write(text, q="SELECT 1"))


@pytest.mark.parametrize("form", ["{{.X}}", "'{{.X}}'", '"{{.X}}"'])
@pytest.mark.parametrize("value", ["a: b\nStages: #'\"\\", "007", "no", "1.10"])
def test_a_var_stays_text_in_the_yaml(write, form, value):
    path = write(
        f"Source: {{Query: q, StopAfter: {{{{.N}}}} }}\nStages:\n- Debug:\n    Id: {form}", q="1"
    )
    config = PipelineFile(path, {"X": value, "N": "3"}, None, Secrets()).config
    assert (config.stages[0].debug.id, config.source.stop_after) == (value, 3)
