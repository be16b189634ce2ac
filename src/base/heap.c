#include "base/heap.h"

/* Makes the later of two roots the first child of the earlier. Either may be NULL. */
static struct heap_node *meld(struct heap_node *a, struct heap_node *b)
{
    if (!a || !b) {
        return a ? a : b;
    }
    if (b->rank < a->rank || (b->rank == a->rank && b->turn < a->turn)) {
        struct heap_node *earlier = b;
        b = a;
        a = earlier;
    }
    b->previous = a;
    b->next = a->child;
    if (a->child) {
        a->child->previous = b;
    }
    a->child = b;
    return a;
}

/* Takes the first of a row of siblings, as a root. */
static struct heap_node *detach(struct heap_node **row)
{
    struct heap_node *node = *row;
    if (node) {
        *row = node->next;
        node->next = node->previous = NULL;
    }
    return node;
}

/* Melds in pairs from the left, and then the pairs from the right. */
static struct heap_node *meld_row(struct heap_node *row)
{
    struct heap_node *pairs = NULL;
    while (row) {
        struct heap_node *first = detach(&row);
        struct heap_node *pair = meld(first, detach(&row));
        pair->next = pairs;
        pairs = pair;
    }
    struct heap_node *root = NULL;
    while (pairs) {
        root = meld(root, detach(&pairs));
    }
    return root;
}

void heap_put(struct heap *heap, struct heap_node *node, int64_t rank)
{
    heap_remove(node);
    *node = (struct heap_node){.heap = heap, .rank = rank, .turn = heap->turns++};
    heap->top = meld(heap->top, node);
}

void heap_remove(struct heap_node *node)
{
    struct heap *heap = node->heap;
    if (!heap) {
        return;
    }
    struct heap_node *previous = node->previous;
    if (previous) {
        *(previous->child == node ? &previous->child : &previous->next) = node->next;
        if (node->next) {
            node->next->previous = previous;
        }
    }
    heap->top = meld(previous ? heap->top : NULL, meld_row(node->child));
    *node = (struct heap_node){0};
}
