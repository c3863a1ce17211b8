/* Base64, by OpenSSL. */
#pragma once

#include "base/buf.h"

void base64_encode(const void *data, size_t len, struct buf *out);

/* Appends what can be decoded, which is nothing if the text is damaged. */
void base64_decode(const char *text, struct buf *out);
