/* A consumer with a batch handler, whose messages say what it does. Arguments: OPTION VALUE...
 *
 * Each message becomes a row of `effects`, if there is a store, and a line "ID" or "ID replay".
 * Then its body may ask for more:
 *
 *   wait FILE    until that file exists
 *   sql TEXT     run this too, and accept the batch whatever comes of it
 *   try TEXT     run this too, and ask for a retry if it fails
 *   reject
 *
 * Under `progress manual` it writes no rows, and a line "N" on standard input commits the
 * checkpoint of the batch that ended with message N. */
#include <pthread.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weir/weir.h>
#if WEIR_WITH_POSTGRES
#include <libpq-fe.h>
#endif

#define MAX_CHECKPOINTS 1000

static weir_consumer *consumer;
static weir_checkpoint *_Atomic checkpoints[MAX_CHECKPOINTS];

static bool run_sql(weir_batch *batch, const char *sql)
{
#if WEIR_WITH_POSTGRES
    PGconn *postgres = weir_batch_connection(batch, "postgres");
    if (postgres) {
        PGresult *result = PQexec(postgres, sql);
        bool done = PQresultStatus(result) != PGRES_FATAL_ERROR;
        PQclear(result);
        return done;
    }
#endif
    sqlite3 *sqlite = weir_batch_connection(batch, "sqlite");
    return !sqlite || sqlite3_exec(sqlite, sql, NULL, NULL, NULL) == SQLITE_OK;
}

static bool add_effect(weir_batch *batch, const weir_message *message)
{
    char *sql = sqlite3_mprintf("INSERT INTO effects (event, account, body) VALUES (%Q, %Q, %Q)",
                                weir_message_id(message).data, weir_message_key(message).data,
                                weir_message_body(message).data);
    bool done = sql && run_sql(batch, sql);
    sqlite3_free(sql);
    return done;
}

static weir_verdict obey(weir_batch *batch, weir_message *message)
{
    const char *body = weir_message_body(message).data;
    while (strncmp(body, "wait ", 5) == 0 && access(body + 5, F_OK) != 0) {
        usleep(5000);
    }
    if (strncmp(body, "sql ", 4) == 0) {
        run_sql(batch, body + 4);
    }
    if (strcmp(body, "reject") == 0) {
        weir_message_set_reason(message, "as it asked");
        return WEIR_REJECT;
    }
    return strncmp(body, "try ", 4) != 0 || run_sql(batch, body + 4) ? WEIR_ACK : WEIR_RETRY;
}

static weir_verdict handle(weir_batch *batch, void *user)
{
    (void)user;
    size_t size = weir_batch_size(batch);
    weir_checkpoint *checkpoint = weir_batch_checkpoint(batch);
    if (checkpoint) {
        const char *last = weir_message_id(weir_batch_message(batch, size - 1)).data;
        size_t slot = strtoul(last, NULL, 10) % MAX_CHECKPOINTS;
        weir_checkpoint_free(atomic_exchange(&checkpoints[slot], checkpoint));
    }
    weir_verdict verdict = WEIR_ACK;
    for (size_t i = 0; i < size && verdict == WEIR_ACK; i++) {
        weir_message *message = weir_batch_message(batch, i);
        if (!checkpoint && !add_effect(batch, message)) {
            return WEIR_RETRY;
        }
        printf("%s%s\n", weir_message_id(message).data,
               weir_message_replay(message) ? " replay" : "");
        verdict = obey(batch, message);
    }
    return verdict;
}

static void *commit_checkpoints(void *unused)
{
    char line[32];
    while (fgets(line, sizeof line, stdin)) {
        weir_checkpoint_commit(checkpoints[strtoul(line, NULL, 10) % MAX_CHECKPOINTS]);
        fprintf(stderr, "committed %s", line);
    }
    return unused;
}

static void write_log(weir_log_level level, const char *line, void *user)
{
    (void)level;
    (void)user;
    fprintf(stderr, "%s\n", line);
}

static void stop(int number)
{
    (void)number;
    weir_consumer_stop(consumer);
}

static weir_status open_consumer(int count, char **words, weir_error *error)
{
    weir_config *config = weir_config_new();
    weir_status status = weir_config_set_batch_handler(config, handle, NULL, error);
    status = status ? status : weir_config_set_logger(config, write_log, NULL, error);
    for (int i = 1; i + 1 < count && !status; i += 2) {
        status = weir_config_set(config, words[i] + strspn(words[i], "-"), words[i + 1], error);
    }
    status = status ? status : weir_consumer_open(&consumer, config, error);
    weir_config_free(config);
    return status;
}

int main(int count, char **words)
{
    weir_error error;
    pthread_t committer;
    setvbuf(stdout, NULL, _IOLBF, 0);
    weir_status status = open_consumer(count, words, &error);
    if (status == WEIR_OK && pthread_create(&committer, NULL, commit_checkpoints, NULL) == 0) {
        sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop, .sa_flags = SA_RESTART}, NULL);
        status = weir_consumer_run(consumer, &error);
        signal(SIGTERM, SIG_IGN);
        weir_consumer_free(consumer);
        pthread_join(committer, NULL);
    }
    for (size_t i = 0; i < MAX_CHECKPOINTS; i++) {
        weir_checkpoint_free(checkpoints[i]);
    }
    if (status != WEIR_OK) {
        fprintf(stderr, "%s\n", error.message);
    }
    return status != WEIR_OK;
}
