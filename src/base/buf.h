/* Growing bytes, NUL-terminated after every append. Zero is empty, with `data` NULL. */
#pragma once

#include <stdarg.h>

#include "base/mem.h"

struct buf {
    char *data;
    size_t len, cap;
};

void buf_add(struct buf *buf, const void *data, size_t len);
void buf_adds(struct buf *buf, const char *text);
void buf_addc(struct buf *buf, char c);
PRINTF(2, 3) void buf_addf(struct buf *buf, const char *format, ...);
PRINTF(2, 0) void buf_addv(struct buf *buf, const char *format, va_list args);

/* Appends the low `bytes` bytes of `value`, little-endian. */
void buf_add_le(struct buf *buf, uint64_t value, size_t bytes);

/* Returns room for `len` more bytes. Follow it with buf_set_len for those that were filled. */
NONNULL_RESULT char *buf_room(struct buf *buf, size_t len);
void buf_set_len(struct buf *buf, size_t len);

/* Drops the first `len` bytes. */
void buf_consume(struct buf *buf, size_t len);

/* Drops white space from the end. */
void buf_trim(struct buf *buf);

/* The contents as a string, "" if there are none. */
static inline const char *buf_str(const struct buf *buf)
{
    return buf->data ? buf->data : "";
}

/* Gives the contents to the caller, and leaves `buf` empty. */
NONNULL_RESULT char *buf_take(struct buf *buf);

void buf_release(struct buf *buf);

/* Releases a buffer that held a secret. */
void buf_wipe(struct buf *buf);
