/* Where a message goes: the templates of its destination and its body. */
#include "base/error.h"
#include "sink/publish/publisher.h"

void route_describe(const struct settings *settings, uint32_t max_messages, size_t max_bytes,
                    struct sink_traits *traits)
{
    *traits = (struct sink_traits){.grouping = GROUP_BATCH,
                                   .one_request = true,
                                   .linger = settings->linger,
                                   .max_messages = max_messages,
                                   .max_bytes = max_bytes,
                                   .can_dry_run = true};
}

static weir_status compile(struct template *template, struct template_source source,
                           struct arena *arena, struct sink_traits *traits, weir_error *error)
{
    weir_status status = template_compile(template, arena, source, error);
    if (status == WEIR_OK && !template_name_parts(template, PART_PUBLIC, &traits->wanted, arena)) {
        return error_no_memory(error);
    }
    return status;
}

static weir_status check_name(const struct broker_kind *kind, int part, weir_bytes name,
                              weir_error *error)
{
    const char *fault = kind->check_name(name);
    if (fault) {
        return error_set(error, WEIR_INVALID, "sink: the %s is not valid: %s", kind->nouns[part],
                         fault);
    }
    return WEIR_OK;
}

/* With a plain value for each placeholder, it must be valid. */
static weir_status check_sample(const struct route *route, int part, weir_error *error)
{
    const struct template *template = &route->to[part];
    struct buffer sample = {0};
    buffer_add(&sample, template->start);
    for (size_t i = 0; i < template->count; i++) {
        buffer_add_text(&sample, "abc");
        buffer_add(&sample, template->placeholders[i].then);
    }
    weir_status status = sample.failed
                             ? error_no_memory(error)
                             : check_name(route->kind, part, buffer_bytes(&sample), error);
    buffer_free(&sample);
    return status;
}

/* A broker's message has no type that could say. */
static enum template_syntax syntax_of_body(const char *body)
{
    body += strspn(body, " \t\r\n");
    bool is_json = body[0] == '[' || (body[0] == '{' && body[1] != '{');
    return is_json ? SYNTAX_JSON : SYNTAX_TEXT;
}

weir_status route_compile(struct route *route, const weir_bytes to[TO_COUNT],
                          const struct settings *settings, struct arena *arena,
                          struct sink_traits *traits, weir_error *error)
{
    struct template_source source = {
        .option = "sink", .variables = &settings->variables, .strict = true};
    for (int part = 0; part < TO_COUNT && route->kind->nouns[part]; part++) {
        source.text = to[part];
        weir_status status = compile(&route->to[part], source, arena, traits, error);
        if (status == WEIR_OK) {
            status = check_sample(route, part, error);
        }
        if (status != WEIR_OK) {
            return status;
        }
        traits->host_varies |= route->to[part].count > 0;
    }
    traits->templates = route;
    if (!settings->body) {
        return WEIR_OK;
    }
    source.option = "body";
    source.text = bytes_of(settings->body);
    source.syntax = syntax_of_body(settings->body);
    route->body = arena_take(arena, sizeof *route->body);
    return route->body ? compile(route->body, source, arena, traits, error)
                       : error_no_memory(error);
}

weir_status route_render(struct publisher *publisher, int part, weir_bytes *text, weir_error *error)
{
    const struct template *template = &publisher->route->to[part];
    if (template->count == 0) {
        *text = template->start;
        return WEIR_OK;
    }
    buffer_clear(&publisher->rendered);
    weir_status status = template_render(template, &publisher->view, &publisher->rendered, error);
    *text = buffer_bytes(&publisher->rendered);
    return status == WEIR_OK ? check_name(publisher->route->kind, part, *text, error) : status;
}

weir_bytes route_host(struct sink *sink, const weir_message *message)
{
    struct publisher *publisher = CONTAINER_OF(sink, struct publisher, sink);
    const struct route *route = publisher->route;
    struct buffer *text = &publisher->rendered;
    weir_status status = WEIR_OK;
    buffer_clear(text);
    view_set(&publisher->view, message);
    for (int part = 0; status == WEIR_OK && part < TO_COUNT && route->kind->nouns[part]; part++) {
        buffer_add_text(text, part > 0 ? ", " : "");
        buffer_add_text(text, route->kind->nouns[part]);
        buffer_add_char(text, ' ');
        status = template_render(&route->to[part], &publisher->view, text, NULL);
    }
    view_set(&publisher->view, NULL);
    return status == WEIR_OK ? buffer_bytes(text) : bytes_of("");
}

uint64_t route_batch_key(struct sink *sink, const weir_message *message)
{
    struct publisher *publisher = CONTAINER_OF(sink, struct publisher, sink);
    uint64_t hash = 0;
    if (publisher->route->to[TO_NAME].count > 0) {
        weir_bytes name;
        view_set(&publisher->view, message);
        hash = route_render(publisher, TO_NAME, &name, NULL) == WEIR_OK ? bytes_hash(name, 0) : 0;
        view_set(&publisher->view, NULL);
    }
    bool by_key =
        publisher->route->kind->one_key_per_batch && publisher->settings->order != ORDER_NONE;
    return by_key ? bytes_hash(message->key, hash) : hash;
}
