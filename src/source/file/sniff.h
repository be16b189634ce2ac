/* Tells an input's format from the head of its text. One that is plainly not in the format that was
 * asked for is refused whole, rather than rejected line by line. */
#ifndef WEIR_SOURCE_FILE_SNIFF_H
#define WEIR_SOURCE_FILE_SNIFF_H

#include "source/file/settings.h"

#define SNIFF_SIZE (64 * KIB)

struct sniff_hints {
    enum format asked;
    enum format named; /* by the file's extension */
    bool rotates;      /* all its files must be read alike, so only the name can speak for them */
};

struct sniff {
    enum format format; /* never FORMAT_AUTO */
    const char *fault;  /* ends the sentence "NAME ...", with the remedy; NULL if none was seen */
    bool sure;          /* more input is unlikely to change the answer */
    bool blind;         /* it has had too little to go by, however long the rest takes */
    bool may_be_jsonl;  /* `format jsonl` would not refuse it */
};

/* FORMAT_CSV, FORMAT_JSON or FORMAT_AUTO. The path may be NULL. */
enum format sniff_name(const char *path);
/* `whole` says that nothing follows the head. False without memory. */
bool sniff_head(weir_bytes head, bool whole, struct sniff_hints hints, struct sniff *sniff);

#endif
