/* /etc/ld.so.cache, in glibc's old, new and combined formats; and the folders it is made from. */
#pragma once

#include "stack/probe/root.h"

struct ldcache_entry {
    const char *name, *path;
    unsigned machine;   /* EM_NONE unless it is x86-64 or AArch64 */
    const char *hwcaps; /* "x86-64-v3" if only such CPUs may use it, or NULL */
};

struct ldcache {
    VEC(struct ldcache_entry); /* in the file's order, which is that of preference */
};

/* Entries point into `data`. False, with no entry, if that is no cache. */
bool ldcache_parse(const void *data, size_t len, struct ldcache *out);
void ldcache_release(struct ldcache *cache);

/* Appends the folders that /etc/ld.so.conf and the files that it includes name. */
void ldcache_configured_dirs(const struct root *root, struct strv *out);
