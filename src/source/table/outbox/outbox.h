/* A table under `consume delete`: a segmented queue, whose acknowledgement deletes a row. */
#ifndef WEIR_SOURCE_TABLE_OUTBOX_OUTBOX_H
#define WEIR_SOURCE_TABLE_OUTBOX_OUTBOX_H

#include "source/table/reader.h"

/* Turns the traits of a table that is read into an outbox's. */
weir_status outbox_describe(const struct settings *settings, struct source_traits *traits,
                            weir_error *error);
weir_status outbox_open(struct source **source, const struct adapter_context *context,
                        const struct source_traits *traits, weir_error *error);

#endif
