/* An intrusive, counted, doubly linked list. A zeroed list is empty; a zeroed link is in none. */
#ifndef WEIR_BASE_LIST_H
#define WEIR_BASE_LIST_H

#include "base/macros.h"

struct link {
    struct link *next, *previous;
    struct list *list; /* the one it is in */
};

struct list {
    struct link *first, *last;
    size_t count;
};

static inline void *link_owner(struct link *link, size_t offset)
{
    return link ? (char *)link - offset : NULL;
}

/* What `link` is a member of; NULL for NULL. */
#define LINK_OWNER(link, type, member) ((type *)link_owner(link, offsetof(type, member)))
#define LIST_FIRST_OF(list, type, member) LINK_OWNER((list)->first, type, member)

/* The body may remove or free `item`, and no other. */
#define LIST_EACH(item, list, type, member)                                                        \
    for (type *item = LIST_FIRST_OF(list, type, member), *item##_next;                             \
         item && (item##_next = LINK_OWNER(item->member.next, type, member), true);                \
         item = item##_next)

/* Puts `link` after `previous`, or first if that is NULL. */
static inline void list_insert(struct list *list, struct link *previous, struct link *link)
{
    *link = (struct link){
        .next = previous ? previous->next : list->first, .previous = previous, .list = list};
    *(previous ? &previous->next : &list->first) = link;
    *(link->next ? &link->next->previous : &list->last) = link;
    list->count++;
}

static inline void list_append(struct list *list, struct link *link)
{
    list_insert(list, list->last, link);
}

static inline void list_prepend(struct list *list, struct link *link)
{
    list_insert(list, NULL, link);
}

/* Takes `link` out of whichever list it is in, if any. */
static inline void list_remove(struct link *link)
{
    struct list *list = link->list;
    if (list) {
        *(link->previous ? &link->previous->next : &list->first) = link->next;
        *(link->next ? &link->next->previous : &list->last) = link->previous;
        list->count--;
        *link = (struct link){0};
    }
}

/* Makes `link` the last of `list`, wherever it was. */
static inline void list_move(struct list *list, struct link *link)
{
    list_remove(link);
    list_append(list, link);
}

/* Removes and returns the first link, or NULL. */
static inline struct link *list_shift(struct list *list)
{
    struct link *link = list->first;
    if (link) {
        list->first = link->next;
        *(link->next ? &link->next->previous : &list->last) = NULL;
        list->count--;
        *link = (struct link){0};
    }
    return link;
}

#define LIST_SHIFT(list, type, member) LINK_OWNER(list_shift(list), type, member)

#endif
