/* job SOURCE: a stranger's program, built elsewhere, that projects a source into SQLite. */
#include <stdio.h>
#include <weir/weir.h>

/* Weir has functions of these names inside. They must not clash, nor be taken for its own. */
int arena_free, buffer_add, error_format;

int main(int argc, char **argv)
{
    const char *options[][2] = {
        {"source", argv[argc - 1]},
        {"setup", "CREATE TABLE IF NOT EXISTS sales (amount)"},
        {"sink", "sql:INSERT INTO sales VALUES (:body ->> 'amount')"},
        {"store", "sqlite:weir.db"},
    };
    weir_error error = {WEIR_NO_MEMORY, "out of memory"};
    weir_consumer *consumer = NULL;
    weir_config *config = weir_config_new();
    bool failed = config == NULL;
    for (size_t i = 0; i < sizeof options / sizeof *options && !failed; i++) {
        failed = weir_config_set(config, options[i][0], options[i][1], &error);
    }
    if (failed || weir_config_read_environment(config, &error) ||
        weir_consumer_open(&consumer, config, &error) || weir_consumer_run(consumer, &error)) {
        fprintf(stderr, "%s\n", error.message);
        failed = true;
    }
    weir_consumer_free(consumer);
    weir_config_free(config);
    return failed;
}
