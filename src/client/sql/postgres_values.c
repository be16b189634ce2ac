#include "client/sql/postgres_values.h"

#if WEIR_WITH_POSTGRES

#include <endian.h>
#include <limits.h>
#include <stdlib.h>

union number {
    int64_t integer;
    double real;
};

static int64_t integer_of(weir_bytes bytes)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        bits = bits << 8 | (unsigned char)bytes.data[i];
    }
    return bytes.size == 4 ? (int32_t)bits : (int64_t)bits;
}

static struct value cell_of(struct database *database, const PGresult *result, int row, int column)
{
    weir_bytes bytes = {PQgetvalue(result, row, column), (size_t)PQgetlength(result, row, column)};
    Oid type = PQftype(result, column);
    if (type == INT8_OID || type == INT4_OID || type == BOOL_OID) {
        return as_integer(integer_of(bytes));
    }
    if (type == FLOAT8_OID) {
        union number number = {.integer = integer_of(bytes)};
        return as_real(number.real);
    }
    weir_bytes copy = arena_copy(&database->arena, bytes);
    if (!copy.data) {
        database_out_of_memory(database);
    }
    return as_bytes(copy);
}

void postgres_decode(struct database *database, PGresult *result, struct reply *reply)
{
    int count = PQntuples(result);
    int width = PQnfields(result);
    reply->changed = strtoll(PQcmdTuples(result), NULL, 10);
    if (count == 0) {
        return;
    }
    struct value *cells = database_take(database, (size_t)count * (size_t)width, sizeof *cells);
    if (!cells) {
        return;
    }
    for (int i = 0; i < count * width; i++) {
        cells[i] = cell_of(database, result, i / width, i % width);
    }
    reply->count = (size_t)count;
    reply->width = (size_t)width;
    reply->cells = cells;
}

void postgres_encode(struct postgres_parameters *out, const struct request *request)
{
    static const Oid types[] = {[VALUE_INTEGER] = INT8_OID,
                                [VALUE_REAL] = FLOAT8_OID,
                                [VALUE_TEXT] = TEXT_OID,
                                [VALUE_BYTES] = BYTEA_OID};
    for (size_t i = 0; i < request->value_count; i++) {
        const struct value *value = &request->values[i];
        out->types[i] = types[value->kind];
        out->formats[i] = BINARY;
        if (value->kind == VALUE_TEXT || value->kind == VALUE_BYTES) {
            out->data[i] = value->bytes.data;
            out->sizes[i] = (int)MIN(value->bytes.size, INT_MAX);
            continue;
        }
        union number number = {.integer = value->integer};
        if (value->kind == VALUE_REAL) {
            number.real = value->real;
        }
        out->numbers[i] = htobe64((uint64_t)number.integer);
        out->data[i] = (const char *)&out->numbers[i];
        out->sizes[i] = sizeof out->numbers[i];
    }
}

#endif
