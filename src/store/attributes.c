/* A letter keeps its message's attributes as JSON, so that a retry can put it in the same envelope:
 *
 *   {"sent_at": 0, "attributes": [[NAME, BASE64, TYPE, IS_BINARY], ...], "system": [...]}
 *
 * It also has "tombstone": true for a null body, "replay": true for a replay, "row": true for a row
 * as JSON, "ordinal" and "unwrapped" if they are not 0, and the "columns" that templates name, if
 * there are any. "secrets" lists the selectors of what a listing must star. */
#include "base/error.h"
#include "base/text.h"
#include "port/conceal.h"
#include "store/parts.h"

static void encode_list(struct buffer *out, const char *name, const struct attributes *attributes)
{
    buffer_format(out, ",\"%s\":[", name);
    for (size_t i = 0; i < attributes->count; i++) {
        const struct attribute *attribute = &attributes->items[i];
        buffer_add_text(out, i > 0 ? ",[" : "[");
        json_write_string(out, attribute->name);
        buffer_add_char(out, ',');
        json_write_base64(out, attribute->value);
        buffer_add_char(out, ',');
        json_write_string(out, attribute->type);
        buffer_add_text(out, attribute->binary ? ",true]" : ",false]");
    }
    buffer_add_char(out, ']');
}

static void encode_secrets(struct buffer *out, const struct named_part *parts)
{
    bool any = false;
    for (const struct named_part *part = parts; part; part = part->next) {
        if (part->secrecy != PART_PUBLIC) {
            buffer_format(out, "%s\"%s", any ? "," : ",\"secrets\":[",
                          selector_prefix(part->selector));
            json_write_escaped(out, bytes_of(part->selector.name));
            buffer_add_char(out, '"');
            any = true;
        }
    }
    buffer_add_text(out, any ? "]" : "");
}

void attributes_encode(struct buffer *out, const weir_message *message,
                       const struct named_part *named)
{
    buffer_format(out, "{\"sent_at\":%lld", (long long)message->sent_at);
    encode_list(out, "attributes", &message->attributes);
    encode_list(out, "system", &message->system);
    if (message->columns.count > 0) {
        encode_list(out, "columns", &message->columns);
    }
    encode_secrets(out, named);
    if (message->is_row) {
        buffer_add_text(out, ",\"row\":true");
    }
    if (message->ordinal > 0) {
        buffer_format(out, ",\"ordinal\":%u", message->ordinal);
    }
    if (message->unwrapped) {
        buffer_format(out, ",\"unwrapped\":%u", message->unwrapped);
    }
    if (message->tombstone) {
        buffer_add_text(out, ",\"tombstone\":true");
    }
    if (message->replay) {
        buffer_add_text(out, ",\"replay\":true");
    }
    buffer_add_char(out, '}');
}

static weir_status decode_list(struct attributes *attributes, json *list, struct arena *arena)
{
    size_t count = json_length(list);
    attributes->items = arena_take(arena, MAX(count, 1) * sizeof *attributes->items);
    if (!attributes->items) {
        return WEIR_NO_MEMORY;
    }
    for (attributes->count = 0; attributes->count < count; attributes->count++) {
        json *item = json_element(list, attributes->count);
        struct attribute *attribute = &attributes->items[attributes->count];
        attribute->name = arena_copy(arena, json_string(json_element(item, 0)));
        attribute->type = arena_copy(arena, json_string(json_element(item, 2)));
        attribute->binary = json_is_true(json_element(item, 3));
        if (!attribute->name.data || !attribute->type.data) {
            return WEIR_NO_MEMORY;
        }
        weir_status status =
            text_base64_decode(arena, json_string(json_element(item, 1)), &attribute->value);
        if (status != WEIR_OK) {
            return status;
        }
    }
    return WEIR_OK;
}

weir_status attributes_decode(weir_message *message, weir_bytes text, struct arena *arena,
                              struct json_parser *parser, weir_error *error)
{
    json *root = NULL;
    weir_status status = json_parse(parser, text, &root, NULL);
    message->sent_at = json_integer(json_member(root, "sent_at"), 0);
    message->tombstone = json_is_true(json_member(root, "tombstone"));
    message->replay = json_is_true(json_member(root, "replay"));
    message->is_row = json_is_true(json_member(root, "row"));
    message->unwrapped = (uint8_t)json_integer(json_member(root, "unwrapped"), 0);
    message->ordinal = (uint32_t)json_integer(json_member(root, "ordinal"), 0);
    if (status == WEIR_OK) {
        status = decode_list(&message->attributes, json_member(root, "attributes"), arena);
    }
    if (status == WEIR_OK) {
        status = decode_list(&message->system, json_member(root, "system"), arena);
    }
    if (status == WEIR_OK) {
        status = decode_list(&message->columns, json_member(root, "columns"), arena);
    }
    if (status == WEIR_INVALID) {
        return error_set(error, status,
                         "the attributes of dead letter %.*s are damaged: drop it by its id",
                         BYTES_ARG(message->id));
    }
    return status == WEIR_OK ? WEIR_OK : error_no_memory(error);
}

weir_status attributes_conceal(weir_message *message, struct arena *arena,
                               const struct json_parser *parser, weir_error *error)
{
    json *secrets = json_member(parser->root, "secrets");
    for (size_t i = 0; i < json_length(secrets); i++) {
        struct named_part part = {.secrecy = PART_SECRET};
        weir_bytes text = json_string(json_element(secrets, i));
        weir_status status = selector_parse(arena, text, &part.selector, error);
        if (status != WEIR_OK) {
            return status;
        }
        if (!message_conceal(message, &part, CONCEAL_STAR, arena)) {
            return error_no_memory(error);
        }
    }
    return WEIR_OK;
}
