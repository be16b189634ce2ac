#include "base/error.h"
#include "source/table/outbox/table.h"

weir_status outbox_no_primary_key(const struct table_options *options, weir_error *error)
{
    return error_set(error, WEIR_INVALID,
                     "table %s has no primary key, which `consume delete` needs to delete a row "
                     "by: add one, of any type",
                     table_settings(options->settings)->table);
}

weir_status outbox_primary_key_changed(const struct table_options *options, weir_error *error)
{
    return error_set(error, WEIR_INVALID,
                     "the primary key or the schema of table %s has changed: start Weir again",
                     table_settings(options->settings)->table);
}

weir_status outbox_check_unordered(const struct table_options *options, weir_error *error)
{
    const struct settings *settings = options->settings;
    bool keyed = settings->key.kind != SELECT_NOTHING;
    if (settings->order != ORDER_ALL && (settings->order == ORDER_NONE || !keyed)) {
        return WEIR_OK;
    }
    return error_set(
        error, WEIR_INVALID,
        "order-column: is missing, and the primary key of table %s is not an integer; name the "
        "column that orders its rows, such as created_at, or set `order none`",
        table_settings(settings)->table);
}
