"""What the tests of the store share: a table that is projected into its own database."""

import json

from servers.postgres import Database
from tables import Consumer, Sqlite, create

# Accounts whose hashes end in the bits 00, 01, 10 and 11. These are part of the stored format.
QUARTERS = ["cy", "eve", "ann", "bob"]

# The row in `faults` makes the second statement fail, after the first has written.
FALLIBLE = ("sql:INSERT INTO effects (event, account, body)"
            " VALUES (CAST(:id AS integer), :key, :body);"
            " INSERT INTO faults SELECT body FROM faults WHERE body = :body")


def quote(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


class Connected(Database):
    """Keeps its connection, since a new one for each poll would cost more than the test."""

    connection = None

    def execute(self, statements, parameters=None):
        self.connection = self.connection or self.connect()
        cursor = self.connection.cursor()
        cursor.execute(statements, parameters)
        return cursor.fetchall() if cursor.description else []


class Projection(Consumer):
    """Copies `events` to `effects`, but for the bodies that have been made to fail."""

    def __init__(self, sandbox, db, *options, sink=FALLIBLE):
        self.on_postgres = not isinstance(db, Sqlite)
        db = Connected(db.server, db.name) if self.on_postgres else db
        create(db, table="IF NOT EXISTS events")
        create(db, "event integer, account text, body text", table="IF NOT EXISTS effects")
        db.execute("CREATE TABLE IF NOT EXISTS faults (body text PRIMARY KEY)")
        super().__init__(sandbox, db, *options, sink=sink)

    def add(self, *bodies, account=None):
        """A body's first letter is its account, unless one is given."""
        self.add_rows((body[0] if account is None else account, body) for body in bodies)

    def add_rows(self, rows):
        values = ", ".join(f"({quote(account)}, {quote(body)})" for account, body in rows)
        self.db.execute(f"INSERT INTO events (account, body) VALUES {values}")

    def fail(self, *bodies):
        """From now on these fail, and no others."""
        inserts = "".join(f"INSERT INTO faults VALUES ({quote(body)});" for body in bodies)
        self.db.execute(f"BEGIN; DELETE FROM faults; {inserts} COMMIT")

    def bodies(self):
        return [body for body, in self.db.execute("SELECT body FROM effects ORDER BY id")]

    def positions(self):
        """Read from the store itself, which is quicker than asking for the status."""
        return dict(self.db.execute("SELECT segment, position FROM weir_segments"))

    def wait_for_end(self, process):
        process.wait_for_output("claimed segment")
        process.wait_until(lambda: self.db.value(
            "SELECT (SELECT coalesce(max(id), 0) FROM events) <= min(position) FROM weir_segments"
            " JOIN weir_consumers USING (consumer) WHERE shape = 'table'"), "the table's end")

    def letters(self, *options):
        return list(map(json.loads, self.command("dead", "list", *options).stdout.splitlines()))

    def dead(self):
        return [letter["body"] for letter in self.letters()]

    def start(self, *options, **how):
        return self.sandbox.start("weir", "run", *self.options, *options, **how)

    def start_driver(self, *options, **how):
        """Runs the C batch handler in place of the sink."""
        at = self.options.index("--sink")
        return self.sandbox.start("batch_driver", *self.options[:at], *self.options[at + 2:],
                                  *options, **how)
