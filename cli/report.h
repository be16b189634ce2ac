/* The bodies of /status and /metrics. Each is false without memory. */
#ifndef WEIR_CLI_REPORT_H
#define WEIR_CLI_REPORT_H

#include <stdio.h>

#include "letters.h"

bool report_status(const struct roster *roster, struct letters *letters, FILE *out);
bool report_metrics(const struct roster *roster, FILE *out);

/* weir_consumer_describe, parsed; or NULL. */
json_object *describe(const struct member *member);

#endif
