"""A real PgBouncer before one of the test's databases."""

import os
import pwd

from harness import free_port, is_listening


def start_pgbouncer(sandbox, database, mode, round_robin=True):
    """Returns the URL that reaches the database through it."""
    port = free_port()
    users = sandbox.write(f"pgbouncer-{port}.users", '"postgres" ""\n')
    settings = sandbox.write(f"pgbouncer-{port}.ini", f"""\
[databases]
{database.name} = host=127.0.0.1 port={database.server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {users}
pool_mode = {mode}
server_round_robin = {int(round_robin)}
server_login_retry = 0
""")
    # It refuses to run as root.
    nobody = pwd.getpwnam("nobody")
    owner = {"user": nobody.pw_uid, "group": nobody.pw_gid} if os.geteuid() == 0 else {}
    process = sandbox.start("pgbouncer", settings, **owner)
    process.wait_until(lambda: is_listening(port), "PgBouncer to listen")
    return f"postgres://postgres@127.0.0.1:{port}/{database.name}"
