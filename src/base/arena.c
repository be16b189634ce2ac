#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define SMALLEST_BLOCK (1 * KIB)
#define LARGEST_GUESS (64 * KIB)

struct arena_block {
    struct arena_block *next;
    char data[];
};

bool arena_expect(struct arena *arena, size_t size)
{
    if (arena->next && size <= arena->left) {
        return true;
    }
    size_t guess = MIN(SMALLEST_BLOCK + arena->size / 2, LARGEST_GUESS);
    size = MAX(size, guess);
    struct arena_block *block = size < SIZE_MAX / 2 ? malloc(sizeof *block + size) : NULL;
    if (!block) {
        return false;
    }
    block->next = arena->blocks;
    *arena = (struct arena){
        .blocks = block, .next = block->data, .left = size, .size = arena->size + size};
    return true;
}

void *arena_take(struct arena *arena, size_t size)
{
    size_t padded = (size + 7) & ~(size_t)7;
    if (padded < size || !arena_expect(arena, padded)) {
        return NULL;
    }
    void *piece = arena->next;
    arena->next += padded;
    arena->left -= padded;
    return piece;
}

void *arena_take_zeroed(struct arena *arena, size_t size)
{
    void *piece = arena_take(arena, size);
    return piece ? memset(piece, 0, size) : NULL;
}

weir_bytes arena_copy(struct arena *arena, weir_bytes bytes)
{
    char *copy = arena_take(arena, bytes.size + 1);
    if (!copy) {
        return (weir_bytes){0};
    }
    if (bytes.size > 0) {
        memcpy(copy, bytes.data, bytes.size);
    }
    copy[bytes.size] = '\0';
    return (weir_bytes){copy, bytes.size};
}

weir_bytes arena_format(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = size < 0 ? NULL : arena_take(arena, (size_t)size + 1);
    if (!text) {
        return (weir_bytes){0};
    }
    va_start(arguments, format);
    vsnprintf(text, (size_t)size + 1, format, arguments);
    va_end(arguments);
    return (weir_bytes){text, (size_t)size};
}

void arena_free(struct arena *arena)
{
    for (struct arena_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (struct arena){0};
}
