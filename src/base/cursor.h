/*
 * Reads foreign bytes within bounds. A read past the end yields zero or NULL and sets `failed`
 * for good, so a parser may read a whole structure and check once.
 */
#pragma once

#include "base/mem.h"

struct cursor {
    const unsigned char *at;
    size_t left;
    bool failed;
};

struct cursor cursor_over(const void *data, size_t len);

/* Steps over `len` bytes and returns where they begin. */
const void *cursor_take(struct cursor *cursor, uint64_t len);

/* A little-endian number of `bytes` bytes, at most eight. */
uint64_t cursor_le(struct cursor *cursor, size_t bytes);

/* Steps over a NUL-terminated string and returns it. */
const char *cursor_string(struct cursor *cursor);
