/* What went wrong with a call to AWS. Its code decides, since SQS throttles with a 403. */
#ifndef WEIR_CLIENT_AWS_FAULT_H
#define WEIR_CLIENT_AWS_FAULT_H

#include "client/http.h"

enum aws_fault_kind {
    AWS_OK,
    AWS_UNANSWERED, /* no whole reply came, so the call may or may not have had its effect */
    AWS_TRANSIENT,  /* throttled, a server's fault, or an answer that is not AWS's */
    AWS_EXPIRED,    /* the credentials have run out */
    AWS_BAD_KEY,    /* the key, the token or the signature is wrong */
    AWS_DENIED,     /* a policy does not allow it */
    AWS_REFUSED     /* the request is at fault: see the code */
};

struct aws_fault {
    enum aws_fault_kind kind;
    bool explicit_deny; /* with AWS_DENIED: a policy forbids it, so allowing it would not help */
    char code[64];      /* without any namespace; empty if none came */
    weir_error error;   /* the cause, for the caller to prefix with what and where */
};

/* Reads a reply in JSON or XML. `query_error` is its x-amzn-query-error header, or NULL. */
void aws_fault_read(struct aws_fault *fault, const struct http_reply *reply,
                    const char *query_error);
enum aws_fault_kind aws_fault_kind_of(weir_bytes code);

/* The text inside the first element of that name; its data is NULL if there is none. Enough for
 * AWS's flat replies, and no XML parser: entities stay as they are. */
weir_bytes aws_xml_text(weir_bytes xml, const char *element);

/* Seconds since 1970 on AWS's clock, which is `skew` ahead of ours. */
int64_t aws_now(int64_t skew);
/* After a signature was refused: sets *skew from the reply's Date, which may be NULL, if that is
 * minutes from `signed_at`. True if so: the call is then worth signing again. */
bool aws_correct_skew(int64_t *skew, int64_t signed_at, const char *date);

#endif
