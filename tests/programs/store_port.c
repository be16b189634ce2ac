/* Drives a store with no engine: store_port SHAPE MAX_WAITING_BYTES [OPTION VALUE]...
 *
 * Each line of standard input is a JSON object that names a job in `do`, and gets a line of JSON.
 * tests/store_port.py shows their members. Durations are in milliseconds. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "config/config.h"
#include "io/loop.h"
#include "port/done_marks.h"
#include "port/sink.h"
#include "store/store.h"

static struct loop loop;
static struct inbox inbox;
static struct buffer out;
static struct arena arena; /* of one job */
static struct store *store;
static struct source *waiting;
static struct sink *sink;

static void write_log(weir_log_level level, const char *line, void *user)
{
    (void)level;
    (void)user;
    fprintf(stderr, "%s\n", line);
}

static void *take(size_t count, size_t size)
{
    void *memory = arena_take_zeroed(&arena, (count + 1) * size);
    if (!memory) {
        abort();
    }
    return memory;
}

static int64_t integer_of(json *object, const char *name, int64_t otherwise)
{
    return json_integer(json_member(object, name), otherwise);
}

static bool flag_of(json *object, const char *name)
{
    return json_is_true(json_member(object, name));
}

/* The data is NULL if there is no such member. */
static weir_bytes text_of(json *object, const char *name)
{
    json *member = json_member(object, name);
    return member ? arena_copy(&arena, json_string(member)) : (weir_bytes){0};
}

static weir_bytes base64_of(json *object, const char *name)
{
    weir_bytes bytes = text_of(object, name);
    if (bytes.data && text_base64_decode(&arena, bytes, &bytes) != WEIR_OK) {
        abort();
    }
    return bytes;
}

static struct attributes attributes_of(json *object, const char *name)
{
    json *list = json_member(object, name);
    struct attributes attributes = {take(json_length(list), sizeof(struct attribute)),
                                    json_length(list)};
    for (size_t i = 0; i < attributes.count; i++) {
        attributes.items[i].name = text_of(json_element(list, i), "name");
        attributes.items[i].value = text_of(json_element(list, i), "value");
    }
    return attributes;
}

static weir_message *message_of(json *object)
{
    weir_message *message = take(1, sizeof *message);
    message->id = text_of(object, "id");
    message->key = text_of(object, "key");
    message->body = text_of(object, "body");
    message->receipt = base64_of(object, "receipt");
    message->attributes = attributes_of(object, "attributes");
    message->system = attributes_of(object, "system");
    message->tombstone = flag_of(object, "tombstone");
    message->from_store = flag_of(object, "from_store");
    message->replay = flag_of(object, "replay");
    message->position.at = integer_of(object, "at", 0);
    message->ordinal = (uint32_t)integer_of(object, "ordinal", 0);
    message->sent_at = integer_of(object, "sent_at", 0);
    message->attempt = (uint32_t)integer_of(object, "failures", 0);
    message->defect = text_of(object, "defect").data;
    weir_bytes reason = text_of(object, "reason");
    if (reason.data) {
        message->reason = memcpy(take(reason.size, 1), reason.data, reason.size);
    }
    return message;
}

static struct wait_state wait_of(json *object)
{
    return (struct wait_state){.delay = WEIR_MILLIS(integer_of(object, "delay", 0)),
                               .failing_for = WEIR_MILLIS(integer_of(object, "failing_for", -1)),
                               .failures = (uint32_t)integer_of(object, "failures", 0),
                               .group = (uint64_t)integer_of(object, "group", 0),
                               .group_delay = WEIR_MILLIS(integer_of(object, "group_delay", 0))};
}

static struct progress progress_of(json *request)
{
    return (struct progress){.present = json_member(request, "epoch") != NULL,
                             .segment = (uint32_t)integer_of(request, "segment", 0),
                             .epoch = integer_of(request, "epoch", 0),
                             .from.at = integer_of(request, "position", 0),
                             .to.at = integer_of(request, "to", 0),
                             .marks = base64_of(request, "marks")};
}

static void write_attributes(const char *name, const struct attributes *attributes)
{
    buffer_format(&out, ",\"%s\":[", name);
    for (size_t i = 0; i < attributes->count; i++) {
        buffer_add_text(&out, i > 0 ? ",{\"name\":" : "{\"name\":");
        json_write_string(&out, attributes->items[i].name);
        json_write_member(&out, "value", attributes->items[i].value);
        buffer_add_char(&out, '}');
    }
    buffer_add_char(&out, ']');
}

static void write_message(const weir_message *message)
{
    buffer_add_text(&out, "{\"receipt\":");
    json_write_base64(&out, message->receipt);
    json_write_member(&out, "id", message->id);
    json_write_member(&out, "key", message->key);
    json_write_member(&out, "body", message->body);
    write_attributes("attributes", &message->attributes);
    write_attributes("system", &message->system);
    buffer_format(&out,
                  ",\"tombstone\":%s,\"replay\":%s,\"at\":%" PRId64 ",\"ordinal\":%u"
                  ",\"sent_at\":%" PRId64 ",\"failures\":%u,\"failing_for\":%" PRId64 "}",
                  message->tombstone ? "true" : "false", message->replay ? "true" : "false",
                  message->position.at, message->ordinal, message->sent_at,
                  message->receive_count - 1,
                  message->failing_for < 0 ? -1 : message->failing_for / WEIR_MILLIS(1));
}

static const char *const outcomes[] = {"done", "again", "fenced", "fatal"};

static void await(struct job *job)
{
    while (!list_shift(&inbox.jobs)) {
        loop_turn(&loop, WEIR_FOREVER);
    }
    buffer_format(&out, "\"outcome\":\"%s\"", outcomes[job->outcome]);
    json_write_member(&out, "error", bytes_of(job->error.message));
}

static void run_claim(json *request)
{
    struct claim claim = {.job.inbox = &inbox,
                          .range = {(uint32_t)integer_of(request, "segment", 0),
                                    (uint32_t)integer_of(request, "mask", 0)},
                          .assigned = flag_of(request, "assigned")};
    store->ops->claim(store, &claim);
    await(&claim.job);
    buffer_format(&out,
                  ",\"segment\":%u,\"epoch\":%" PRId64 ",\"previous_epoch\":%" PRId64
                  ",\"position\":%" PRId64 ",\"replay_until\":%" PRId64 ",\"stored_marks\":",
                  claim.range.id, claim.epoch, claim.previous_epoch, claim.position.at,
                  claim.replay_until);
    json_write_base64(&out, claim.marks);
    arena_free(&claim.arena);
}

static void run_write(json *request)
{
    static const char *const results[] = {"dead", "waiting", "nothing ahead", "full"};
    json *list = json_member(request, "messages");
    struct store_write write = {.job.inbox = &inbox,
                                .progress = progress_of(request),
                                .messages = take(json_length(list), sizeof(struct stored_message)),
                                .count = json_length(list),
                                .seen = sink != NULL,
                                .waiting_only = flag_of(request, "waiting_only"),
                                .release = flag_of(request, "release")};
    for (size_t i = 0; i < write.count; i++) {
        json *item = json_element(list, i);
        write.messages[i] = (struct stored_message){.message = message_of(item),
                                                    .as = (enum stored_as)integer_of(item, "as", 0),
                                                    .ordered = flag_of(item, "ordered"),
                                                    .wait = wait_of(item)};
    }
    store->ops->write(store, &write);
    await(&write.job);
    uint32_t parked = 0;
    buffer_add_text(&out, ",\"results\":[");
    for (size_t i = 0; i < write.count; i++) {
        buffer_format(&out, "%s\"%s\"", i > 0 ? "," : "", results[write.messages[i].result]);
        parked += write.messages[i].parked;
    }
    buffer_format(&out, "],\"parked\":%u", parked);
}

static void run_look_up(json *request)
{
    json *list = json_member(request, "messages");
    struct key_lookup lookup = {.job.inbox = &inbox,
                                .segment = (uint32_t)integer_of(request, "segment", 0),
                                .waiting_only = flag_of(request, "waiting_only"),
                                .messages = take(json_length(list), sizeof(weir_message *)),
                                .behind = take(json_length(list), sizeof(bool)),
                                .count = json_length(list)};
    for (size_t i = 0; i < lookup.count; i++) {
        lookup.messages[i] = message_of(json_element(list, i));
    }
    store->ops->look_up(store, &lookup);
    await(&lookup.job);
    buffer_add_text(&out, ",\"behind\":[");
    for (size_t i = 0; i < lookup.count; i++) {
        buffer_format(&out, "%s%s", i > 0 ? "," : "", lookup.behind[i] ? "true" : "false");
    }
    buffer_add_char(&out, ']');
}

static void run_fetch(json *request)
{
    json *list = json_member(request, "skip");
    struct arena batch_arena = {0}; /* where the engine keeps them too */
    uint64_t *skipped = arena_take(&batch_arena, json_length(list) * sizeof *skipped);
    if (!skipped) {
        abort();
    }
    for (size_t i = 0; i < json_length(list); i++) {
        skipped[i] = (uint64_t)json_integer(json_element(list, i), 0);
    }
    struct fetch fetch = {
        .job.inbox = &inbox,
        .max_messages = (uint32_t)integer_of(request, "max_messages", waiting->traits.fetch_size),
        .max_bytes = (size_t)integer_of(request, "max_bytes", INT64_MAX),
        .batch.arena = batch_arena,
        .skipped_groups = skipped,
        .skipped_group_count = json_length(list)};
    waiting->ops->fetch(waiting, &fetch);
    await(&fetch.job);
    buffer_format(&out, ",\"waiting\":%" PRIu64 ",\"next_due\":%" PRId64 ",\"messages\":[",
                  fetch.waiting,
                  fetch.next_due == WEIR_FOREVER ? -1 : fetch.next_due / WEIR_MILLIS(1));
    const weir_message *message = fetch.job.outcome == OUTCOME_DONE ? fetch.batch.first : NULL;
    for (; message; message = message->next) {
        write_message(message);
        buffer_add_text(&out, message->next ? "," : "");
    }
    buffer_add_char(&out, ']');
    arena_free(&fetch.batch.arena);
}

static void run_settle(json *request)
{
    json *list = json_member(request, "messages");
    struct settlement settlement = {.job.inbox = &inbox,
                                    .kind = (enum settlement_kind)integer_of(request, "kind", 0),
                                    .entries =
                                        take(json_length(list), sizeof(struct settlement_entry)),
                                    .count = json_length(list)};
    for (size_t i = 0; i < settlement.count; i++) {
        json *item = json_element(list, i);
        const weir_message *message = message_of(item);
        settlement.entries[i] = (struct settlement_entry){.message = message,
                                                          .reason = message->reason,
                                                          .duration = wait_of(item).delay,
                                                          .wait = wait_of(item),
                                                          .outcome = OUTCOME_AGAIN};
    }
    waiting->ops->settle(waiting, &settlement);
    await(&settlement.job);
    buffer_add_text(&out, ",\"results\":[");
    for (size_t i = 0; i < settlement.count; i++) {
        buffer_format(&out, "%s\"%s\"", i > 0 ? "," : "", outcomes[settlement.entries[i].outcome]);
    }
    buffer_add_char(&out, ']');
}

static void run_deliver(json *request)
{
    weir_message *message = message_of(json_member(request, "message"));
    struct delivery delivery = {
        .job.inbox = &inbox, .messages = &message, .count = 1, .progress = progress_of(request)};
    sink->ops->deliver(sink, &delivery);
    await(&delivery.job);
    buffer_format(&out, ",\"repeat\":%s", message->repeat ? "true" : "false");
    free(message->reason);
}

static void answer(void)
{
    printf("{%s}\n", out.data);
    fflush(stdout);
    buffer_clear(&out);
    arena_free(&arena);
}

static void serve(void)
{
    static const struct {
        const char *name;
        void (*run)(json *request);
    } jobs[] = {{"claim", run_claim}, {"write", run_write},   {"look_up", run_look_up},
                {"fetch", run_fetch}, {"settle", run_settle}, {"deliver", run_deliver}};
    struct json_parser parser = {0};
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, stdin) > 0; answer()) {
        json *request = NULL;
        json_parse(&parser, bytes_of(line), &request, NULL);
        for (size_t i = 0; i < COUNT_OF(jobs); i++) {
            if (bytes_is(text_of(request, "do"), jobs[i].name)) {
                jobs[i].run(request);
            }
        }
    }
    free(line);
    json_parser_free(&parser);
}

static weir_status locate(struct source *source, uint32_t segment, const char *target,
                          const struct position *current, struct position *found, weir_error *error)
{
    (void)source;
    (void)segment;
    (void)target;
    (void)current;
    (void)error;
    *found = (struct position){0};
    return WEIR_OK;
}

static void hurry(void *user)
{
    loop_hurry(user);
}

static weir_status open_all(const struct adapter_context *context, weir_error *error)
{
    const char *statements = after_prefix(context->settings->sink, "sql:");
    weir_status status = store_open(&store, context, error);
    if (status == WEIR_OK && statements) {
        status = store->ops->open_sink(store, &(struct effect){.statements = statements},
                                       &(struct sink_traits){0}, &sink, error);
    }
    if (status == WEIR_OK && store->keeps_waits) {
        status = store->ops->open_waiting(store, &waiting, error);
    }
    return status;
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN);
    weir_error error = {0};
    weir_config *config = weir_config_new();
    weir_status status = loop_open(&loop, &error);
    for (int i = 3; status == WEIR_OK && i + 1 < argc; i += 2) {
        status = weir_config_set(config, argv[i], argv[i + 1], &error);
    }
    struct settings settings = *config_settings(config);
    settings.logger = (struct logger){.write = write_log, .level = WEIR_LOG_INFO};
    settings.max_waiting_bytes = strtoumax(argv[2], NULL, 10);
    struct source source = {.ops = &(struct source_ops){.locate = locate},
                            .traits.shape = (enum source_shape)strtol(argv[1], NULL, 10)};
    struct adapter_context context = {
        .settings = &settings, .logger = &settings.logger, .loop = &loop, .source = &source};
    inbox = (struct inbox){.hurry = hurry, .user = &loop};
    if (status == WEIR_OK) {
        status = open_all(&context, &error);
    }
    buffer_format(&out, "\"lease\":%" PRId64, waiting ? waiting->traits.lease / WEIR_MILLIS(1) : 0);
    json_write_member(&out, "error", bytes_of(status == WEIR_OK ? "" : error.message));
    answer();
    if (status == WEIR_OK) {
        serve();
    }
    if (sink) {
        sink->ops->close(sink);
    }
    if (waiting) {
        waiting->ops->close(waiting);
    }
    if (store) {
        store->ops->close(store);
    }
    loop_close(&loop);
    buffer_free(&out);
    weir_config_free(config);
    return 0;
}
