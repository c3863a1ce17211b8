#include "store/store.h"

#include "base/dirs.h"

struct store *store_of_this_machine(void)
{
    AUTO(freep) char *path = dirs_data("store");
    return store_in_folder(path);
}

void store_freep(struct store **store)
{
    if (*store)
        (*store)->ops->free(*store);
    *store = NULL;
}

void listing_release(struct listing *listing)
{
    VEC_EACH (item, listing)
        free(item->name);
    free(listing->items);
    *listing = (struct listing){0};
}
