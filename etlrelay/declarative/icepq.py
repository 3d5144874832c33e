"""The SQL functions `icepq_add` and `icepq_field_bound_values`.

ClickHouse runs this module as a program: a row of JSON in, a row of JSON out.
"""

import json
import re
import select
import shlex
import sys
import warnings
from pathlib import Path
from xml.sax.saxutils import escape

_FUNCTIONS = {
    "icepq_add": ("Array(String)", "String"),
    "icepq_field_bound_values": ("String", "JSON"),
}
_DEFINITION = """
<function>
  <type>executable_pool</type><pool_size>1</pool_size><name>{name}</name>
  <argument><name>location</name><type>String</type></argument>
  <argument><name>argument</name><type>{argument}</type></argument>
  <return_name>result</return_name><return_type>{result}</return_type><format>JSONEachRow</format>
  <command>{command} {name}</command><execute_direct>0</execute_direct>
  <stderr_reaction>throw</stderr_reaction><command_read_timeout>600000</command_read_timeout>
  <max_command_execution_time>600</max_command_execution_time>
</function>"""


def definitions() -> str:
    """The XML that declares the functions to the local engine."""
    root = str(Path(__file__).parents[2])
    code = (
        f"import sys; sys.path.append({root!r}); from {__name__} import serve; serve(sys.argv[1])"
    )
    # A terminal's Ctrl-C reaches this program too, which must outlive the drain.
    command = escape(f"trap '' INT TERM; exec {shlex.join([sys.executable, '-P', '-c', code])}")
    parts = (
        _DEFINITION.format(name=name, argument=argument, result=result, command=command)
        for name, (argument, result) in _FUNCTIONS.items()
    )
    return f"<functions>{''.join(parts)}</functions>"


def own_message(error: str) -> str:
    """What one of these functions said, without the stack trace that ClickHouse adds to it."""
    said = re.search(rf"(?:{'|'.join(_FUNCTIONS)}): \w+: .*", error)
    return said[0] if said else error


def _caller_is_alive() -> bool:
    """False after a `kill -9`, when a late commit could duplicate what a restart then fetches."""
    poll = select.poll()
    poll.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return not poll.poll(0)


def serve(function: str) -> None:
    warnings.simplefilter("ignore")  # to ClickHouse, anything on stderr is a failure
    try:
        from etlrelay.connectors.iceberg.folder import FolderTable
        from etlrelay.tables.values.json import dumps

        for call in map(json.loads, sys.stdin.buffer):
            table, argument = FolderTable(call["location"], _caller_is_alive), call["argument"]
            if function == "icepq_add":
                table.add(argument)
            result = "" if function == "icepq_add" else table.bounds(argument)
            sys.stdout.buffer.write(dumps({"result": result}).encode() + b"\n")
            sys.stdout.flush()
    except Exception as error:
        sys.exit(f"{function}: {type(error).__name__}: {error}")
