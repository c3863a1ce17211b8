#include "base/hashset.h"

#include <string.h>

/* Open addressing, at most half full. The keys are spread well as they are. */
static struct hashset_slot *find(const struct hashset *set, struct hash hash)
{
    size_t at = 0;
    memcpy(&at, hash.bytes, sizeof at);
    for (;; at++) {
        struct hashset_slot *slot = &set->slots[at & (set->cap - 1)];
        if (!slot->used || hash_equal(slot->hash, hash))
            return slot;
    }
}

static void enlarge(struct hashset *set)
{
    struct hashset larger = {.len = set->len, .cap = set->cap ? 2 * set->cap : 64};
    larger.slots = xcalloc(larger.cap, sizeof *larger.slots);
    for (size_t i = 0; i < set->cap; i++)
        if (set->slots[i].used)
            *find(&larger, set->slots[i].hash) = set->slots[i];
    free(set->slots);
    *set = larger;
}

bool hashset_add(struct hashset *set, struct hash hash)
{
    if (2 * set->len >= set->cap)
        enlarge(set);
    struct hashset_slot *slot = find(set, hash);
    if (slot->used)
        return false;
    *slot = (struct hashset_slot){hash, true};
    set->len++;
    return true;
}

bool hashset_has(const struct hashset *set, struct hash hash)
{
    return set->cap && find(set, hash)->used;
}

void hashset_release(struct hashset *set)
{
    free(set->slots);
    *set = (struct hashset){0};
}
