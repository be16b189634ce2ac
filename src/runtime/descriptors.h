/* Shares the process's limit on descriptors among the sinks of its consumers. Deliveries that took
 * them all would leave none for the store and the source, and nothing could be settled. */
#ifndef WEIR_RUNTIME_DESCRIPTORS_H
#define WEIR_RUNTIME_DESCRIPTORS_H

#include <stdint.h>

/* Any thread. Each consumer says how many its deliveries would like, and takes that back at last.
 */
void descriptors_join(uint64_t wanted);
void descriptors_leave(uint64_t wanted);

/* How many the deliveries of a consumer that joined with `wanted` may take, which can be more. */
uint64_t descriptors_share(uint64_t wanted);

#endif
