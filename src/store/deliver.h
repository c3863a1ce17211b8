/*
 * Writes a tree into a folder that belongs to a person. A file there is replaced only if it is one
 * that an earlier delivery put there, unchanged.
 */
#pragma once

#include "base/notes.h"
#include "store/objects.h"

enum clash {
    CLASH_YIELD,    /* theirs stays, and ours goes beside it as NAME.from-LABEL */
    CLASH_DISPLACE, /* theirs becomes NAME.before-LABEL */
};

struct delivery {
    struct objects objects;
    const char *root;
    enum clash clash;
    const char *label;
    bool trusted; /* links may point out of `root` */
    const struct notes *notes;
    void (*progress)(void *context, uint64_t bytes_written); /* or NULL */
    void *context;
};

struct delivered {
    uint64_t files, bytes; /* now in place, whether or not they had to be fetched */
    uint64_t bytes_fetched;
    uint64_t blocked; /* left out, because something else is where their folder would be */
};

/* Leaves `tree` in no particular order. */
MUST_USE struct error *deliver(const struct delivery *delivery, struct manifest *tree,
                               struct delivered *out);

/* Whether a link, were it followed, would lead out of the tree that holds it. */
bool link_leaves_tree(const struct entry *link);
