/* A set of hashes. Zero is empty. */
#pragma once

#include "base/hash.h"

struct hashset {
    struct hashset_slot {
        struct hash hash;
        bool used;
    } * slots;
    size_t len, cap;
};

/* True if it was not there before. */
bool hashset_add(struct hashset *set, struct hash hash);
bool hashset_has(const struct hashset *set, struct hash hash);
void hashset_release(struct hashset *set);
