/* What the public calls of <weir/admin.h> have in common. */
#ifndef WEIR_RUNTIME_ADMIN_H
#define WEIR_RUNTIME_ADMIN_H

#include "io/loop.h"
#include "runtime/controls.h"
#include "runtime/plan.h"
#include "store/admin.h"

/* It must not move once it is begun. */
struct admin {
    struct plan plan;
    struct adapter_context context;
    struct loop loop;
};

/* Must be followed by admin_end, whatever it returns. */
weir_status admin_begin(struct admin *admin, const weir_config *config, weir_error *error);
/* Returns the status that it is given. */
weir_status admin_end(struct admin *admin, weir_status status);

weir_status admin_open_source(struct admin *admin, weir_error *error);
/* Fails unless there is a store, which would keep `what`. */
weir_status admin_need_store(const struct admin *admin, const char *what, weir_error *error);
/* Attaches the store, and warns of an unknown consumer: most likely its name is mistyped, or the
 * store is elsewhere. The summary may be NULL. */
weir_status admin_attach(struct admin *admin, bool create, struct store_summary *summary,
                         weir_error *error);

/* admin_controls.c: they are empty if there is neither a store nor a limit store, and must be freed
 * whatever this returns. */
weir_status admin_read_controls(struct admin *admin, struct controls *controls, weir_error *error);

#endif
