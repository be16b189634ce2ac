/* Drives a table source with no engine. Arguments are OPTION VALUE pairs. Each line of standard
 * input is a command, and gets a line of JSON:
 *
 *   fetch AT DETAIL DETAIL MOST MOST_BYTES [DETAIL]
 *   locate TARGET
 *   blocker AT
 *   await MILLISECONDS    for the source to say that there may be more */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "config/config.h"
#include "io/clock.h"
#include "io/loop.h"
#include "port/source.h"

static struct loop loop;
static struct buffer out;

static void write_log(weir_log_level level, const char *line, void *user)
{
    (void)level;
    (void)user;
    fprintf(stderr, "%s\n", line);
}

static void write_text(const char *name, const char *text)
{
    buffer_format(&out, "\"%s\":", name);
    if (text) {
        json_write_string(&out, bytes_of(text));
    } else {
        buffer_add_text(&out, "null");
    }
}

static void write_base64(weir_bytes name, weir_bytes bytes)
{
    json_write_string(&out, name);
    buffer_add_text(&out, ":\"");
    text_base64_encode(&out, bytes);
    buffer_add_char(&out, '"');
}

static void write_position(const struct position *position)
{
    buffer_format(&out, "\"position\":[%" PRId64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 "],",
                  position->at, position->detail[0], position->detail[1], position->detail[2]);
}

static void write_message(const weir_message *message)
{
    buffer_format(&out, "{\"id\":%s,", message->id.data);
    write_position(&message->position);
    write_base64(bytes_of("body"), message->body);
    buffer_add_text(&out, ",\"attributes\":{");
    for (size_t i = 0; i < message->attributes.count; i++) {
        buffer_add_text(&out, i > 0 ? "," : "");
        write_base64(message->attributes.items[i].name, message->attributes.items[i].value);
    }
    buffer_add_text(&out, "},");
    write_text("defect", message->defect);
    buffer_add_text(&out, message->next ? "}," : "}");
}

static void hurry(void *user)
{
    loop_hurry(user);
}

static void run_fetch(struct source *source, char *words)
{
    static const char *const outcomes[] = {"done", "again", "fenced", "fatal"};
    struct inbox inbox = {.hurry = hurry, .user = &loop};
    struct fetch fetch = {.job.inbox = &inbox};
    fetch.after.at = strtoimax(words, &words, 10);
    fetch.after.detail[0] = strtoumax(words, &words, 10);
    fetch.after.detail[1] = strtoumax(words, &words, 10);
    fetch.max_messages = (uint32_t)strtoumax(words, &words, 10);
    fetch.max_bytes = strtoumax(words, &words, 10);
    fetch.after.detail[2] = strtoumax(words, &words, 10);
    source->readable = false;
    source->ops->fetch(source, &fetch);
    while (inbox.jobs.count == 0) {
        loop_turn(&loop, WEIR_FOREVER);
    }
    bool done = fetch.job.outcome == OUTCOME_DONE;
    buffer_format(&out, "\"outcome\":\"%s\",\"messages\":[", outcomes[fetch.job.outcome]);
    for (weir_message *message = fetch.batch.first; done && message; message = message->next) {
        write_message(message);
    }
    buffer_add_text(&out, "],");
    write_text("blocker", fetch.blocker);
    buffer_add_char(&out, ',');
    write_text("error", done ? NULL : fetch.job.error.message);
    arena_free(&fetch.batch.arena);
}

static void run_locate(struct source *source, const char *target)
{
    struct position found = {0};
    weir_error error;
    weir_status status = source->ops->locate(source, 0, target, NULL, &found, &error);
    write_position(&found);
    write_text("error", status == WEIR_OK ? NULL : error.message);
}

static void run_find_blocker(struct source *source, const char *words)
{
    struct position after = {.at = strtoimax(words, NULL, 10)};
    struct arena arena = {0};
    const char *blocker;
    weir_error error;
    weir_status status = source->ops->find_blocker(source, &after, &arena, &blocker, &error);
    write_text("blocker", status == WEIR_OK ? blocker : error.message);
    arena_free(&arena);
}

static void run_await(struct source *source, const char *words)
{
    weir_time deadline = clock_now() + WEIR_MILLIS(strtoimax(words, NULL, 10));
    for (weir_time now; !source->readable && (now = clock_now()) < deadline;) {
        loop_turn(&loop, deadline - now);
    }
    buffer_format(&out, "\"stirred\":%s", source->readable ? "true" : "false");
}

static void answer(void)
{
    printf("{%s}\n", out.data);
    fflush(stdout);
    buffer_clear(&out);
}

static void serve(struct source *source)
{
    for (char line[200]; fgets(line, sizeof line, stdin); answer()) {
        line[strcspn(line, "\n")] = '\0';
        char *words = line + strcspn(line, " ") + 1;
        if (after_prefix(line, "fetch ")) {
            run_fetch(source, words);
        } else if (after_prefix(line, "locate ")) {
            run_locate(source, words);
        } else if (after_prefix(line, "blocker ")) {
            run_find_blocker(source, words);
        } else {
            run_await(source, words);
        }
    }
}

int main(int argc, char **argv)
{
    weir_error error;
    weir_config *config = weir_config_new();
    weir_status status = loop_open(&loop, &error);
    for (int i = 1; status == WEIR_OK && i + 1 < argc; i += 2) {
        status = weir_config_set(config, argv[i], argv[i + 1], &error);
    }
    struct settings settings = *config_settings(config);
    settings.logger = (struct logger){.write = write_log, .level = WEIR_LOG_INFO};
    struct adapter_context context = {
        .settings = &settings, .logger = &settings.logger, .loop = &loop};
    struct arena arena = {0};
    struct source_traits traits = {0};
    struct source *source = NULL;
    if (status == WEIR_OK) {
        status = config_fill(config, table_source.options, &arena, &settings.of_source, &error);
    }
    if (status == WEIR_OK) {
        status = table_source.describe(&settings, &arena, &traits, &error);
    }
    if (status == WEIR_OK) {
        status = table_source.open(&source, &context, &traits, &error);
    }
    write_text("name", traits.name);
    buffer_add_char(&out, ',');
    write_text("error", status == WEIR_OK ? NULL : error.message);
    answer();
    if (source) {
        serve(source);
        source->ops->close(source);
    }
    loop_close(&loop);
    arena_free(&arena);
    buffer_free(&out);
    weir_config_free(config);
    return 0;
}
