#include "source/table/outbox/sqlite_locator.h"

#include <inttypes.h>

#include "base/text.h"
#include "source/table/sqlite/reader.h"

struct header {
    int32_t type;
    uint32_t size;
};

union number {
    int64_t integer;
    double real;
};

/* A number's bytes are kept in `number`, since its text may lack digits. */
static weir_bytes bytes_at(sqlite3_stmt *row, int column, union number *number)
{
    switch (sqlite3_column_type(row, column)) {
    case SQLITE_INTEGER:
        number->integer = sqlite3_column_int64(row, column);
        break;
    case SQLITE_FLOAT:
        number->real = sqlite3_column_double(row, column);
        break;
    default:
        return sqlite_cell(row, column).value;
    }
    return (weir_bytes){(const char *)number, sizeof *number};
}

void locator_add(struct buffer *locator, sqlite3_stmt *row, int column)
{
    union number number;
    struct header header = {.type = sqlite3_column_type(row, column)};
    weir_bytes value = bytes_at(row, column, &number);
    header.size = (uint32_t)value.size;
    buffer_add(locator, (weir_bytes){(const char *)&header, sizeof header});
    buffer_add(locator, value);
}

/* Takes the first value off `rest`, and returns its type. */
static int take_value(weir_bytes *rest, weir_bytes *value, union number *number)
{
    struct header header;
    memcpy(&header, rest->data, sizeof header);
    *value = (weir_bytes){rest->data + sizeof header, header.size};
    memcpy(number, value->data, MIN(value->size, sizeof *number));
    *rest = (weir_bytes){value->data + value->size, rest->size - sizeof header - value->size};
    return header.type;
}

void locator_bind(weir_bytes locator, sqlite3_stmt *statement)
{
    sqlite3_reset(statement);
    for (int i = 1; locator.size > 0; i++) {
        weir_bytes value;
        union number number = {0};
        int type = take_value(&locator, &value, &number);
        if (type == SQLITE_INTEGER) {
            sqlite3_bind_int64(statement, i, number.integer);
        } else if (type == SQLITE_FLOAT) {
            sqlite3_bind_double(statement, i, number.real);
        } else if (type == SQLITE_TEXT) {
            sqlite3_bind_text(statement, i, value.data, (int)value.size, SQLITE_STATIC);
        } else {
            sqlite3_bind_blob(statement, i, value.data, (int)value.size, SQLITE_STATIC);
        }
    }
}

void locator_write_name(struct buffer *out, weir_bytes locator)
{
    while (locator.size > 0) {
        weir_bytes value;
        union number number = {0};
        int type = take_value(&locator, &value, &number);
        if (type == SQLITE_INTEGER) {
            buffer_format(out, "%" PRId64, number.integer);
        } else if (type == SQLITE_FLOAT) {
            buffer_format(out, "%a", number.real);
        } else if (type == SQLITE_TEXT) {
            buffer_add(out, value);
        } else if (buffer_reserve(out, 2 * value.size)) {
            text_hex(out->data + out->size, (const unsigned char *)value.data, value.size);
            buffer_advance(out, 2 * value.size);
        }
        buffer_add_text(out, locator.size > 0 ? "," : "");
    }
}

uint64_t sqlite_row_version(sqlite3_stmt *row, int first)
{
    uint64_t version = 0;
    for (int column = first; column < sqlite3_column_count(row); column++) {
        union number number;
        int type = sqlite3_column_type(row, column);
        if (type != SQLITE_NULL) {
            uint64_t place = (uint64_t)(column - first) * SQLITE_NULL + (uint64_t)type;
            version = bytes_hash(bytes_at(row, column, &number), version + place);
        }
    }
    return version;
}
