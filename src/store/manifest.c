#include "store/manifest.h"

#include "base/text.h"

void entry_take_content(struct entry *entry, const struct entry *from)
{
    free(entry->pieces);
    entry->content = from->content;
    entry->piece_count = from->piece_count;
    entry->pieces = NULL;
    if (from->piece_count) {
        size_t bytes = from->piece_count * sizeof *from->pieces;
        entry->pieces = memcpy(xmalloc(bytes), from->pieces, bytes);
    }
}

struct entry entry_copy(const struct entry *entry)
{
    struct entry copy = *entry;
    copy.path = xstrdup(entry->path);
    copy.link = xstrdup(entry->link);
    copy.pieces = NULL;
    entry_take_content(&copy, entry);
    return copy;
}

void entry_release(struct entry *entry)
{
    free(entry->path);
    free(entry->link);
    free(entry->pieces);
    *entry = (struct entry){0};
}

bool entry_looks_same(const struct entry *a, const struct entry *b)
{
    if (a->type != b->type)
        return false;
    if (a->type == ENTRY_FILE)
        return a->size == b->size && a->mtime_ns == b->mtime_ns;
    return streq(a->link, b->link);
}

bool entry_untouched(const struct entry *a, const struct entry *b)
{
    return entry_looks_same(a, b) && (a->type != ENTRY_FILE || (a->stamp && a->stamp == b->stamp));
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct entry *)a)->path, ((const struct entry *)b)->path);
}

static int compare_with_path(const void *path, const void *entry)
{
    return strcmp(path, ((const struct entry *)entry)->path);
}

void manifest_sort(struct manifest *tree)
{
    if (tree->len)
        qsort(tree->items, tree->len, sizeof *tree->items, compare_entries);
}

const struct entry *manifest_find(const struct manifest *tree, const char *path)
{
    if (!tree->len)
        return NULL;
    return bsearch(path, tree->items, tree->len, sizeof *tree->items, compare_with_path);
}

void manifest_release(struct manifest *tree)
{
    VEC_EACH (entry, tree)
        entry_release(entry);
    free(tree->items);
    *tree = (struct manifest){0};
}

void manifest_measure(const struct manifest *tree, uint64_t *files, uint64_t *bytes)
{
    *files = *bytes = 0;
    VEC_EACH (entry, tree) {
        *files += entry->type == ENTRY_FILE || entry->type == ENTRY_LINK;
        *bytes += entry->size;
    }
}

static struct entry *upcoming(const struct manifest_pair *pair, size_t side)
{
    const struct manifest *tree = pair->trees[side];
    return pair->at[side] < tree->len ? &tree->items[pair->at[side]] : NULL;
}

bool manifest_pair_next(struct manifest_pair *pair)
{
    struct entry *a = upcoming(pair, 0), *b = upcoming(pair, 1);
    if (!a && !b)
        return false;
    int order = !b ? -1 : !a ? 1 : strcmp(a->path, b->path);
    pair->a = order <= 0 ? a : NULL;
    pair->b = order >= 0 ? b : NULL;
    pair->path = order <= 0 ? a->path : b->path;
    pair->at[0] += order <= 0;
    pair->at[1] += order >= 0;
    return true;
}

void manifest_overlay(struct manifest *tree, struct manifest *over)
{
    struct manifest merged = {0};
    for (struct manifest_pair pair = {{tree, over}}; manifest_pair_next(&pair);) {
        if (pair.a && pair.b)
            pair.b->was_sent |= pair.a->was_sent;
        struct entry *winner = pair.b ? pair.b : pair.a;
        VEC_PUSH(&merged, TAKE_STRUCT(*winner));
    }
    manifest_release(tree);
    manifest_release(over);
    *tree = merged;
}
