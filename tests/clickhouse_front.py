"""Enough of ClickHouse's HTTP interface, over chdb, for the real client to talk to.

It runs as a process of its own, because a process has only one chdb engine.
"""

import base64
import json
import re
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

LOGIN = "me:hunter2"
NOT_SETTINGS = {
    *("query", "database", "session_id", "query_id", "default_format", "wait_end_of_query"),
    *("client_protocol_version", "session_check", "session_timeout"),
}
# By session, its seconds to live. A query can say that time has passed, with /* idle 90 */.
LAPSES = {}
# A query with /* lose reply NAME */ is counted here, and gets no answer.
LOST = Counter()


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
        idle = re.search(r"/\* idle (\d+) \*/", sql)
        is_lapsed = int(idle[1] if idle else 0) >= LAPSES.get(options.get("session_id"), 0)
        if is_lapsed and options.get("session_check") == "1":
            message = b"Code: 372. DB::Exception: Session not found."
            return self.reply(404, message, {"X-ClickHouse-Exception-Code": "372"})
        LAPSES[options.get("session_id")] = int(options.get("session_timeout", 60))
        if lost := re.search(r"/\* lose reply (\w+) \*/", sql):
            LOST[lost[1]] += 1
            self.close_connection = True
            return None
        sql = re.sub(r"times_lost\((\w+)\)", lambda found: str(LOST[found[1]]), sql)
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
        if (late := re.search(r"/\* fail after (\d+) \*/", sql)) and output == "ArrowStream":
            return self.fail_late(result.bytes()[: int(late[1])])
        summary = json.dumps({"written_rows": str(result.rows_written())})
        return self.reply(200, result.bytes(), {"X-ClickHouse-Summary": summary})

    def fail_late(self, start):
        """As a server does: the error follows what was sent, and the last chunk never comes."""
        message = b"Code: 241. DB::Exception: Memory limit exceeded."
        ending = b"\r\n__exception__\r\ntag\r\n%s\n%d tag\r\n__exception__\r\n"
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in (start, ending % (message, len(message))):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.close_connection = True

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
