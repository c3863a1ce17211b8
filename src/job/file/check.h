/* Holds a tree against the table of keys. */
#pragma once

#include "job/file/tree.h"

/* A key that was given a value. */
struct used_key {
    char *name; /* dotted; an alternative's keys count as "resources.KEY" */
    const struct node *node;
};

struct used_keys {
    VEC(struct used_key);
};

/*
 * Fails at the first unknown key or misshapen value, so that readers may trust the tree's form.
 * Lists the keys in the order in which they were written.
 */
MUST_USE struct error *check_job(const struct node *root, struct used_keys *out);

void used_keys_release(struct used_keys *keys);
