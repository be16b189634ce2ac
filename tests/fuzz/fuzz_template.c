/* A template, a line feed, and a message's body, in each syntax. JSON stays JSON, and a URL whose
 * host is said to be fixed keeps it, whatever the message. */
#include <stdlib.h>

#include "client/url.h"
#include "port/conceal.h"
#include "port/template.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool has_its_shape(const struct template *template, enum template_syntax syntax,
                          weir_bytes text, struct arena *arena)
{
    if (syntax == SYNTAX_JSON) {
        struct json_parser parser = {0};
        json *root;
        weir_error error;
        weir_status status = json_parse_strictly(&parser, text, &root, &error);
        json_parser_free(&parser);
        return status == WEIR_OK || strstr(error.message, "nested");
    }
    struct url url;
    if (syntax != SYNTAX_URL || template->host_varies || template->count == 0 ||
        template->placeholders[0].escape == ESCAPE_USER ||
        url_parse_http(&url, arena, text.data, NULL) != WEIR_OK) {
        return true;
    }
    struct url start;
    const char *fixed = arena_copy(arena, template->start).data;
    return url_parse_http(&start, arena, fixed, NULL) != WEIR_OK ||
           strcmp(start.origin, url.origin) == 0;
}

static void try_syntax(struct template_source source, const weir_message *message,
                       struct arena *arena)
{
    struct template template;
    if (template_compile(&template, arena, source, NULL) != WEIR_OK) {
        return;
    }
    struct message_view view = {.message = message};
    struct buffer out = {0};
    if (template_render(&template, &view, &out, NULL) == WEIR_OK &&
        !has_its_shape(&template, source.syntax, buffer_bytes(&out), arena)) {
        abort();
    }
    view_free(&view);
    buffer_free(&out);

    struct wanted_parts wanted = {0};
    weir_message copy = *message;
    template_name_parts(&template, PART_WITHHELD, &wanted, arena);
    message_conceal(&copy, wanted.named, source.syntax % 2 ? CONCEAL_STAR : CONCEAL_LEAVE_OUT,
                    arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    weir_bytes rest = {(const char *)data, size};
    const char *text = arena_copy(&arena, bytes_cut(&rest, '\n')).data;
    struct attribute whole = {.name = bytes_of("a"), .value = arena_copy(&arena, rest)};
    weir_message message = {.body = whole.value, .is_row = true, .attributes = {&whole, 1}};
    for (enum template_syntax syntax = SYNTAX_TEXT; syntax <= SYNTAX_XML; syntax++) {
        try_syntax(
            (struct template_source){.option = "it", .text = bytes_of(text), .syntax = syntax},
            &message, &arena);
    }
    arena_free(&arena);
    return 0;
}
