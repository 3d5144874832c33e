"""Enough of ClickHouse's HTTP interface, over chdb, for the real client to talk to.

It runs as a process of its own, because a process has only one chdb engine.
"""

import base64
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

LOGIN = "me:hunter2"
NOT_SETTINGS = {
    *("query", "database", "session_id", "query_id", "default_format", "wait_end_of_query"),
    "client_protocol_version",
}


class Front(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        options = dict(parse_qsl(urlsplit(self.path).query))
        sql = (
            options.get("query", "") + self.rfile.read(int(self.headers["Content-Length"])).decode()
        )
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            return self.reply(403, b"Code: 516. DB::Exception: Authentication failed.", {})
        named = re.search(r"\bFORMAT (\w+)\s*$", sql)
        output = named[1] if named else options.get("default_format", "TabSeparated")
        try:
            with chdb.connect() as connection:
                for name in options.keys() - NOT_SETTINGS:
                    connection.query(f"SET {name} = '{options[name]}'")
                result = connection.query(sql[: named.start()] if named else sql, output)
        except Exception as error:
            code = re.search(r"Code: (\d+)", str(error))[1]
            return self.reply(500, str(error).encode(), {"X-ClickHouse-Exception-Code": code})
        summary = json.dumps({"written_rows": str(result.rows_written())})
        return self.reply(200, result.bytes(), {"X-ClickHouse-Summary": summary})

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with chdb.connect(), ThreadingHTTPServer(("127.0.0.1", 0), Front) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(f"http://{LOGIN}@127.0.0.1:{server.server_port}", flush=True)
        sys.stdin.read()
