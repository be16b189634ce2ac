#include "source/table/settings.h"

/* clang-format off */
static const struct option options[] = {
    {{"table", READING, "NAME", NULL, "The existing table that a database source reads."},
     TYPE_TEXT, ADAPTER_FIELD(struct table_settings, table)},
    {{"consume", READING, "read|delete", "read",
      "`read` leaves a table as it is. With `delete` all its rows are pending, each is deleted "
      "once it is done, and any primary key serves."},
     TYPE_CHOICE, ADAPTER_FIELD(struct table_settings, consume)},
    {{"order-column", READING, "NAME", "the primary key, if it is an integer",
      "What orders the rows under `consume delete`."},
     TYPE_TEXT, ADAPTER_FIELD(struct table_settings, order_column), .by_source = true},
    {{"id-column", READING, "NAME", "id", "The table's rising integer key."},
     TYPE_TEXT, ADAPTER_FIELD(struct table_settings, id_column), .by_source = true},
    {{"body-column", READING, "NAME", "body, or else the row as JSON",
      "The column that holds the message."},
     TYPE_TEXT, ADAPTER_FIELD(struct table_settings, body_column), .by_source = true},
    {{"notify-channel", READING, "NAME", "the table's name",
      "The PostgreSQL channel on which a NOTIFY wakes the table's reader."},
     TYPE_TEXT, ADAPTER_FIELD(struct table_settings, notify_channel), .by_source = true},
};
/* clang-format on */

const struct option_set table_option_set = {
    .items = options,
    .count = COUNT_OF(options),
    .size = sizeof(struct table_settings),
    .misplaced = "is for a table, and the source is not sqlite: or postgres://"};
