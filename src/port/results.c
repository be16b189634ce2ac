#include "port/results.h"

#include "base/json.h"
#include "base/text.h"
#include "port/conceal.h"

/* Bytes that are not text get a name that says so. */
static void write_member(struct buffer *out, const char *name, weir_bytes value)
{
    buffer_add_text(out, ",\"");
    buffer_add_text(out, name);
    size_t name_end = out->size;
    buffer_add_text(out, "\":");
    if (!value.data) {
        buffer_add_text(out, "null");
    } else if (json_write_compact(out, text_without_bom(value))) {
        return;
    } else if (text_is_utf8(value)) {
        json_write_string(out, value);
    } else {
        out->size = name_end;
        buffer_add_text(out, "_base64\":");
        json_write_base64(out, value);
    }
}

static void write_line(struct buffer *out, const weir_message *message)
{
    buffer_add_text(out, "{\"id\":");
    json_write_string(out, message->id);
    write_member(out, "input", message->tombstone ? (weir_bytes){0} : weir_message_body(message));
    write_member(out, "result", message->result);
    buffer_add_text(out, message->replay ? ",\"replay\":true}\n" : "}\n");
}

void results_write_lines(struct buffer *out, weir_message *const *messages, size_t count,
                         const struct named_part *named)
{
    struct arena arena = {0};
    for (size_t i = 0; i < count; i++) {
        /* The engine may be setting `cancelled` on its own thread. */
        weir_message shown = {.result = messages[i]->result};
        memcpy(&shown, messages[i], offsetof(weir_message, cancelled));
        if (!message_conceal(&shown, named, CONCEAL_KEEP_URLS, &arena)) {
            out->failed = true;
        }
        write_line(out, &shown);
        arena_free(&arena);
    }
}
