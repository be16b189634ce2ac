#include "source/file/signature.h"

static bool agrees(weir_bytes start, weir_bytes head)
{
    for (size_t i = 0; i < start.size && i < head.size; i++) {
        if (start.data[i] != '?' && start.data[i] != head.data[i]) {
            return false;
        }
    }
    return true;
}

bool signature_find(const struct signature *list, weir_bytes head, bool whole, const char **meaning)
{
    *meaning = NULL;
    for (; list->meaning; list++) {
        if (!agrees(list->start, head)) {
            continue;
        }
        if (head.size >= list->start.size) {
            *meaning = list->meaning;
            return true;
        }
        /* No signature has a line feed, and a line must not wait for what follows it. */
        if (!whole && !memchr(head.data, '\n', head.size)) {
            return false;
        }
    }
    return head.size > 0;
}
