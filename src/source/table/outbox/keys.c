#include "source/table/outbox/keys.h"

static struct selector selector_of(const struct row_keys *keys)
{
    const struct settings *settings = keys->options->settings;
    return settings->key.kind != SELECT_NOTHING ? settings->key : settings->limit_key;
}

static enum key_part part_of(struct selector key)
{
    if (key.kind == SELECT_COLUMN || key.kind == SELECT_ATTRIBUTE) {
        return KEY_PART_COLUMN;
    }
    return key.kind == SELECT_POINTER || key.kind == SELECT_BODY ? KEY_PART_BODY : KEY_PART_NONE;
}

void row_keys_request(const struct row_keys *keys, struct list_request *request)
{
    struct selector key = selector_of(keys);
    request->part = part_of(key);
    request->column = 0;
    while (request->part == KEY_PART_COLUMN &&
           strcmp(keys->options->selected[request->column].attribute, key.name) != 0) {
        request->column++;
    }
}

weir_bytes row_keys_part(const struct row_keys *keys, const weir_message *message)
{
    struct selector key = selector_of(keys);
    if (part_of(key) == KEY_PART_COLUMN) {
        return attributes_find(&message->attributes, key.name);
    }
    return part_of(key) == KEY_PART_BODY ? message->body : (weir_bytes){0};
}

/* A key that only `unwrap` will show is taken to be the same for all. */
uint64_t row_keys_hash(struct row_keys *keys, weir_bytes locator, weir_bytes part, bool *failed)
{
    struct selector key = selector_of(keys);
    if (keys->options->settings->unwrap && key.kind != SELECT_NOTHING &&
        key.kind != SELECT_COLUMN) {
        return 0;
    }
    if (key.kind != SELECT_POINTER || part.size == 0) {
        return bytes_hash(part.size > 0 ? part : locator, 0);
    }
    struct selected_value found = {0};
    weir_message message = {.body = part};
    view_set(&keys->view, &message);
    *failed |= view_select(&keys->view, key, &found, NULL) == WEIR_NO_MEMORY;
    uint64_t hash = bytes_hash(found.text.size > 0 ? found.text : locator, 0);
    view_set(&keys->view, NULL);
    return hash;
}

void row_keys_note_tie(struct row_keys *keys, weir_bytes order, uint64_t key_hash)
{
    const struct settings *settings = keys->options->settings;
    if (!order.data || keys->warned_of_tie || settings->order == ORDER_NONE ||
        settings->key.kind == SELECT_NOTHING) {
        return;
    }
    uint64_t order_hash = bytes_hash(order, 0);
    if (order_hash != keys->tied_order) {
        keys->tied_order = order_hash;
        keys->tied_count = 0;
    }
    for (size_t i = 0; i < MIN(keys->tied_count, TIES_COMPARED); i++) {
        keys->warned_of_tie |= keys->tied_keys[i] == key_hash;
    }
    keys->tied_keys[keys->tied_count++ % TIES_COMPARED] = key_hash;
    if (keys->warned_of_tie) {
        log_warning(
            &settings->logger,
            "rows of one key in table %s have the same \"%s\", so their order is not certain: name "
            "a column that differs in order-column, such as an identity column",
            table_settings(settings)->table, keys->options->order.typed);
    }
}

void row_keys_free(struct row_keys *keys)
{
    view_free(&keys->view);
}
