#include "agent/left_behind.h"

#include "agent/workspace.h"

static const struct pattern *unused_pattern(const struct kept *kept)
{
    for (size_t i = 0; i < kept->patterns.len; i++)
        if (!kept->patterns.items[i].negated && !kept->pattern_used[i])
            return &kept->patterns.items[i];
    return NULL;
}

char *left_behind(const struct kept *kept, const char *id)
{
    if (kept->unreadable)
        return xasprintf("'%s' cannot be read", kept->unreadable);

    const struct pattern *unused = kept->unkept ? unused_pattern(kept) : NULL;
    AUTO(freep) char *written = unused ? strv_join(&unused->parts, "/") : NULL;
    if (written)
        return xasprintf(
            "'%s' in `keep` matches nothing, and the job wrote files that are not kept, such as '%s'",
            written, kept->unkept);

    AUTO(freep) char *foreign = workspace_foreign_name(id);
    return foreign ? xasprintf("the job wrote '../%s', which is outside its folder", foreign)
                   : NULL;
}
