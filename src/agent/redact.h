/* Takes secrets out of a stream, however it is cut into parts. Pure. */
#pragma once

#include "base/buf.h"
#include "base/strv.h"

struct redactor {
    struct strv secrets;
    struct buf held; /* an end of the stream that may be the beginning of a secret */
};

/* From NAME=VALUE. A value under four bytes would blank out ordinary text, and is left alone. */
void redactor_start(struct redactor *redactor, const struct strv *secrets);

/* Appends what is safe to show so far; with `last`, everything. */
void redactor_feed(struct redactor *redactor, const void *data, size_t len, bool last,
                   struct buf *out);
void redactor_release(struct redactor *redactor);
