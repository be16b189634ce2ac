/* An intrusive priority queue (a pairing heap): it never allocates. A zeroed heap is empty, and a
 * zeroed node is in none. Equal ranks come out in the order they went in. */
#ifndef WEIR_BASE_HEAP_H
#define WEIR_BASE_HEAP_H

#include "base/macros.h"

struct heap_node {
    struct heap_node *child, *next;
    struct heap_node *previous; /* its left sibling, or else its parent */
    struct heap *heap;          /* the one it is in */
    int64_t rank;
    uint64_t turn;
};

struct heap {
    struct heap_node *top;
    uint64_t turns;
};

/* Moves the node here, from wherever it was. */
void heap_put(struct heap *heap, struct heap_node *node, int64_t rank);
/* Takes the node out of whichever heap it is in, if any. */
void heap_remove(struct heap_node *node);

/* The lowest rank; INT64_MAX, which is also NEVER, if the heap is empty. */
static inline int64_t heap_lowest(const struct heap *heap)
{
    return heap->top ? heap->top->rank : INT64_MAX;
}

/* Removes and returns the top node if its rank is at most `limit`; else NULL. */
static inline struct heap_node *heap_take(struct heap *heap, int64_t limit)
{
    struct heap_node *node = heap->top;
    if (!node || node->rank > limit) {
        return NULL;
    }
    heap_remove(node);
    return node;
}

#endif
