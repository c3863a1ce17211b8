#include "agent/redact.h"

#include <string.h>

enum { SHORTEST_SECRET = 4 };

void redactor_start(struct redactor *redactor, const struct strv *secrets)
{
    VEC_EACH (pair, secrets) {
        const char *equals = strchr(*pair, '=');
        if (equals && strlen(equals + 1) >= SHORTEST_SECRET)
            strv_add(&redactor->secrets, equals + 1);
    }
}

/* The length of the longest secret at `text`. *unsure if a longer one may begin there. */
static size_t secret_at(const struct strv *secrets, const char *text, size_t left, bool *unsure)
{
    size_t longest = 0;
    VEC_EACH (secret, secrets) {
        size_t len = **secret == *text ? strlen(*secret) : 0;
        if (!len || memcmp(*secret, text, SMALLER(len, left)) != 0)
            continue;
        if (len > left)
            *unsure = true;
        else
            longest = LARGER(longest, len);
    }
    return longest;
}

void redactor_feed(struct redactor *redactor, const void *data, size_t len, bool last,
                   struct buf *out)
{
    struct buf *held = &redactor->held;
    buf_add(held, data, len);
    size_t shown = 0, at = redactor->secrets.len ? 0 : held->len;
    while (at < held->len) {
        bool unsure = false;
        size_t found = secret_at(&redactor->secrets, held->data + at, held->len - at, &unsure);
        if (unsure && !last)
            break;
        if (found) {
            buf_add(out, held->data + shown, at - shown);
            buf_adds(out, "[secret]");
            shown = at + found;
        }
        at += found ? found : 1;
    }
    buf_add(out, held->data + shown, at - shown);
    buf_consume(held, at);
}

void redactor_release(struct redactor *redactor)
{
    strv_wipe(&redactor->secrets);
    buf_wipe(&redactor->held);
}
