#include "store/store.h"

#include "base/dirs.h"

static const char *machine_bucket, *machine_region;

void store_use_bucket(const char *bucket, const char *region)
{
    machine_bucket = bucket;
    machine_region = region;
}

struct store *store_of_this_machine(void)
{
    if (machine_bucket)
        return store_in_s3(NULL, true, machine_bucket, machine_region, "");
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
