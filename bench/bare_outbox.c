/* The least that relays an outbox: it reads the first thousand rows, publishes them, waits for the
 * broker, and deletes them, until the table is empty.
 *
 *   bare_outbox URL BROKERS TOPIC */
#include <stdio.h>
#include <stdlib.h>

#if WEIR_WITH_POSTGRES && WEIR_WITH_KAFKA

#include <libpq-fe.h>
#include <librdkafka/rdkafka.h>

#include "base/buffer.h"

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "%s\n", complaint);
        exit(1);
    }
}

static void on_report(rd_kafka_t *client, const rd_kafka_message_t *message, void *user)
{
    (void)client;
    (void)user;
    require(!message->err, rd_kafka_err2str(message->err));
}

static rd_kafka_t *open_producer(const char *brokers)
{
    char reason[256];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set(conf, "bootstrap.servers", brokers, NULL, 0);
    rd_kafka_conf_set(conf, "enable.idempotence", "true", NULL, 0);
    rd_kafka_conf_set(conf, "socket.nagle.disable", "true", NULL, 0);
    rd_kafka_conf_set_dr_msg_cb(conf, on_report);
    rd_kafka_t *client = rd_kafka_new(RD_KAFKA_PRODUCER, conf, reason, sizeof reason);
    require(client, reason);
    return client;
}

static PGresult *execute(PGconn *connection, const char *sql, const char *value)
{
    PGresult *result = PQexecParams(connection, sql, value ? 1 : 0, NULL, &value, NULL, NULL, 0);
    require(PQresultStatus(result) != PGRES_FATAL_ERROR, PQerrorMessage(connection));
    return result;
}

int main(int argc, char **argv)
{
    require(argc == 4, "usage: bare_outbox URL BROKERS TOPIC");
    PGconn *connection = PQconnectdb(argv[1]);
    rd_kafka_t *client = open_producer(argv[2]);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(client, argv[3], NULL);
    struct buffer ids = {0};
    for (int count = 1; count > 0;) {
        PGresult *rows = execute(
            connection,
            "SELECT id, aggregateid, payload FROM outbox ORDER BY created_at LIMIT 1000", NULL);
        count = PQntuples(rows);
        buffer_clear(&ids);
        buffer_add_char(&ids, '{');
        for (int i = 0; i < count; i++) {
            buffer_add_text(&ids, i > 0 ? "," : "");
            buffer_add_text(&ids, PQgetvalue(rows, i, 0));
            int failed = rd_kafka_produce(topic, RD_KAFKA_PARTITION_UA, 0, PQgetvalue(rows, i, 2),
                                          (size_t)PQgetlength(rows, i, 2), PQgetvalue(rows, i, 1),
                                          (size_t)PQgetlength(rows, i, 1), NULL);
            require(!failed, rd_kafka_err2str(rd_kafka_last_error()));
        }
        buffer_add_char(&ids, '}');
        require(!ids.failed && !rd_kafka_flush(client, 60000), "cannot publish");
        PQclear(execute(connection, "DELETE FROM outbox WHERE id = ANY ($1::uuid[])", ids.data));
        PQclear(rows);
    }
    buffer_free(&ids);
    rd_kafka_topic_destroy(topic);
    rd_kafka_destroy(client);
    PQfinish(connection);
    return 0;
}

#else

int main(void)
{
    fputs("this build lacks PostgreSQL or Kafka\n", stderr);
    return 1;
}

#endif
