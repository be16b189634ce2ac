/* What well-known APIs say beside a status that misleads, in their headers and their errors. */
#ifndef WEIR_SINK_HTTP_HINTS_H
#define WEIR_SINK_HTTP_HINTS_H

#include <weir/message.h>

#include "base/json.h"
#include "client/http.h"

struct hint {
    weir_verdict verdict;
    bool out_of_credit;  /* no wait will help, and no message is to blame */
    weir_duration delay; /* negative if it names none */
    const char *note;    /* for the reason, if the verdict is not the status's; else empty */
};

/* The wait that a reply's headers ask for; negative if they name none. */
weir_duration hint_delay(struct http_call *call);
/* For a failure to which the envelope gives that verdict. Only a retry can become busy. */
struct hint hint_read(struct http_call *call, struct json_parser *parser, weir_verdict verdict);

#endif
