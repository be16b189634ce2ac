/* Tells from the head of an input that it is plainly in another format, so that it is refused whole
 * rather than rejected line by line. It decodes nothing. */
#ifndef WEIR_SOURCE_FILE_SNIFF_H
#define WEIR_SOURCE_FILE_SNIFF_H

#include "source/file/settings.h"

#define SNIFF_SIZE (64 * KIB)

struct sniff {
    const char *fault; /* ends the sentence "NAME ...", with the remedy; NULL if none was seen */
    bool sure;         /* more input is unlikely to change the answer */
};

/* `whole` says that nothing follows the head. False without memory. */
bool sniff_head(weir_bytes head, bool whole, enum format format, struct sniff *sniff);

#endif
