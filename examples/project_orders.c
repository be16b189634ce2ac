/* Keeps each account's total in SQLite from a file of orders, counting each exactly once.
 *
 *     cc project_orders.c -o project_orders $(pkg-config --cflags --libs weir sqlite3)
 *     ./project_orders orders.jsonl
 *
 * An order is a line such as {"account": "north", "cents": 1250}. Stop or kill the program at any
 * moment and run it again: the totals and the place in the file are committed together. */
#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>
#include <weir/weir.h>

static const char *const setup =
    "CREATE TABLE IF NOT EXISTS totals (account TEXT PRIMARY KEY NOT NULL, cents INTEGER NOT NULL)";
static const char *const add =
    "INSERT INTO totals VALUES (json_extract(?1, '$.account'), json_extract(?1, '$.cents')) "
    "ON CONFLICT (account) DO UPDATE SET cents = cents + excluded.cents";

/* After a reject Weir rolls the batch back, and tries it in parts to find the order at fault. */
static weir_verdict add_orders(weir_batch *batch, void *user)
{
    (void)user;
    sqlite3 *database = weir_batch_connection(batch, "sqlite");
    sqlite3_stmt *statement;
    int code = sqlite3_prepare_v2(database, add, -1, &statement, NULL);
    for (size_t i = 0; i < weir_batch_size(batch) && code == SQLITE_OK; i++) {
        weir_message *order = weir_batch_message(batch, i);
        weir_bytes body = weir_message_body(order);
        sqlite3_bind_text(statement, 1, body.data, (int)body.size, SQLITE_STATIC);
        sqlite3_step(statement);
        code = sqlite3_reset(statement);
        if (code != SQLITE_OK) {
            weir_message_set_reason(order, sqlite3_errmsg(database));
        }
    }
    sqlite3_finalize(statement);
    if (code == SQLITE_OK) {
        return WEIR_ACK;
    }
    return (code & 0xFF) == SQLITE_CONSTRAINT ? WEIR_REJECT : WEIR_BUSY;
}

static void print_line(weir_log_level level, const char *line, void *user)
{
    (void)level;
    (void)user;
    fprintf(stderr, "%s\n", line);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s FILE\n", argv[0]);
        return 2;
    }
    weir_error error = {WEIR_NO_MEMORY, "out of memory"};
    weir_config *config = weir_config_new();
    weir_consumer *consumer;
    bool opened = config && weir_config_set(config, "source", argv[1], &error) == WEIR_OK &&
                  weir_config_set(config, "store", "sqlite:totals.db", &error) == WEIR_OK &&
                  weir_config_set(config, "setup", setup, &error) == WEIR_OK &&
                  weir_config_set_batch_handler(config, add_orders, NULL, &error) == WEIR_OK &&
                  weir_config_set_logger(config, print_line, NULL, &error) == WEIR_OK &&
                  weir_consumer_open(&consumer, config, &error) == WEIR_OK;
    weir_config_free(config);
    if (!opened) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }

    weir_status status = weir_consumer_run(consumer, &error);
    weir_stats stats = {.size = sizeof stats};
    weir_consumer_stats(consumer, &stats);
    weir_consumer_free(consumer);
    printf("%" PRIu64 " added, %" PRIu64 " rejected\n", stats.acked, stats.rejected);
    if (status != WEIR_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    return 0;
}
