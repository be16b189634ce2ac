"""Ways to run Weir on a topic, and to see what it delivered."""

import contextlib
import sqlite3

from servers.kafka import QUICK

INTO_SQLITE = ["--store", "sqlite:weir.db", "--setup", "CREATE TABLE IF NOT EXISTS got (id, body)",
               "--sink", "sql:INSERT INTO got VALUES (:id, :body)"]
AS_JSON = ["--sink", 'pipe:while read -r line; do printf "%s\\n" "$line" >>got; echo ack; done']


def numbers(first, end):
    return [str(n) for n in range(first, end)]


def start(sandbox, topic, *options):
    return sandbox.start("weir", "run", "--source", topic.source, *QUICK, *options)


def printed(weir, count):
    weir.wait_until(lambda: weir.stdout.count("\n") >= count, f"{count} lines")
    return weir.stop().stdout.splitlines()


def rows(sandbox):
    with contextlib.suppress(sqlite3.OperationalError), contextlib.closing(
            sqlite3.connect(f"file:{sandbox.path}/weir.db?mode=ro", uri=True)) as database:
        return [body for body, in database.execute("SELECT body FROM got ORDER BY rowid")]
    return []


def project(sandbox, topic, count, *options):
    weir = start(sandbox, topic, *INTO_SQLITE, *options)
    weir.wait_until(lambda: len(rows(sandbox)) >= count, f"{count} rows")
    weir.stop()
    return rows(sandbox)


def refusal(sandbox, source, *options, status=1, command="run"):
    weir = sandbox.run("weir", command, "--source", source, *options, status=status)
    assert weir.stdout == "" and len(weir.stderr.splitlines()) == 1, weir
    return weir.stderr
