"""Uses Weir in one process with ssl, sqlite3, psycopg and confluent-kafka:

    neighbours.py before|after [POSTGRES_URL]

They are imported before Weir, or after it. Without a URL, libpq is only refused a connection.
"""

import http.server
import importlib
import os
import socket
import subprocess
import sys
import threading

names = ["ssl", "sqlite3", "psycopg", "confluent_kafka"]
for name in [*names, "weir"] if sys.argv[1] == "before" else ["weir", *names]:
    importlib.import_module(name)
ssl, sqlite3, psycopg, confluent_kafka, weir = (sys.modules[name] for name in [*names, "weir"])


def failure(**options):
    try:
        weir.run(print, **options)
    except weir.Error as error:
        return str(error)


def share_a_sqlite_file():
    database = sqlite3.connect("shop.db", isolation_level=None)
    database.execute("CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, body)")
    database.executemany("INSERT INTO events (body) VALUES (?)", [("x",)] * 20)

    def count(message):
        with sqlite3.connect("shop.db", timeout=60) as own:
            own.execute("CREATE TABLE IF NOT EXISTS seen (id)")
            own.execute("INSERT INTO seen VALUES (?)", (message.id,))
        own.close()
    assert weir.run(count, source="sqlite:shop.db", table="events", max_messages=20).acked == 20
    assert database.execute("SELECT count(*) FROM seen").fetchone() == (20,)
    with open("/proc/self/maps") as maps:
        assert len({line.split()[-1] for line in maps if "/libsqlite3" in line}) == 1


def read_what_confluent_kafka_wrote():
    producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 3})
    producer.produce("orders", b"one")
    assert producer.flush(60) == 0
    [broker] = producer.list_topics().brokers.values()
    stats = weir.run(print, source=f"kafka://{broker.host}:{broker.port}/orders", max_messages=1,
                     store="sqlite:kafka.db")
    assert stats.acked == 1


def shake_hands_with_ssl():
    class Denial(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(400)
            self.end_headers()
            self.wfile.write(b'{"__type": "AccessDenied", "message": "said over TLS"}')

    subprocess.run("openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -config "
                   "/dev/null -subj /CN=test -addext subjectAltName=IP:127.0.0.1,DNS:localhost"
                   .split(), check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    server = http.server.HTTPServer(("127.0.0.1", 0), Denial)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"https://127.0.0.1:{server.server_port}"
    os.environ.update(AWS_ACCESS_KEY_ID="a", AWS_SECRET_ACCESS_KEY="b", AWS_REGION="eu-west-1",
                      AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL=address)
    if bundle := os.environ.get("HOST_CERTIFICATES"):  # Weir has to find this by itself
        with open("cert.pem") as own, open(bundle, "w") as trusted:
            trusted.write(own.read())
    else:
        os.environ["SSL_CERT_FILE"] = "cert.pem"
    said = failure(source=f"sqs:{address}/1/orders")
    assert "said over TLS" in said, said
    if bundle:  # each of these libraries has its own way to look
        port = server.server_port
        for options in ({"source": f"amqps://a:b@localhost:{port}/?queue=orders"},
                        {"source": f"kafka://localhost:{port}/orders",
                         "kafka": {"security.protocol": "ssl"}}):
            handshakes = []
            server.verify_request = lambda *_: handshakes.append(1)  # and hangs up
            said = failure(**options)
            print(said)
            assert handshakes and "certificate" not in said, said


def read_what_psycopg_wrote(url):
    with psycopg.connect(url, autocommit=True) as connection:
        table = f"events_{sys.argv[1]}"
        connection.execute(f"CREATE TABLE {table} (id bigserial PRIMARY KEY, body text)")
        connection.execute(f"INSERT INTO {table} (body) VALUES ('one')")
        assert weir.run(print, source=url, table=table, max_messages=1).acked == 1
        assert connection.execute(f"SELECT count(*) FROM {table}").fetchone() == (1,)


def be_refused_by_postgres():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgres://127.0.0.1:{closed.getsockname()[1]}/shop"
        assert "refused" in failure(source=url, table="events")


share_a_sqlite_file()
read_what_confluent_kafka_wrote()
shake_hands_with_ssl()
read_what_psycopg_wrote(sys.argv[2]) if sys.argv[2:] else be_refused_by_postgres()
