#include "store/deliver.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/dirs.h"
#include "base/file.h"
#include "base/text.h"
#include "store/scan.h"
#include "store/unpack.h"

/* Leaves room in a name for what is added to it. */
enum { LONGEST_STEM = 160 };

struct courier {
    const struct delivery *delivery;
    struct unpacker unpacker;
    struct manifest earlier, placed; /* what earlier deliveries and this one put there */
    struct delivered count;
};

enum occupant { NOBODY, SAME, OURS, THEIRS };

bool link_leaves_tree(const struct entry *link)
{
    size_t depth = 0;
    for (const char *p = link->path; *p; p++)
        depth += *p == '/';

    /* A ".." after a name is not safe to count, for that name may itself be a link. */
    AUTO(strv_release) struct strv steps = {0};
    strv_split(&steps, link->link, "/");
    VEC_EACH (step, &steps) {
        if (streq(*step, "..") && depth-- == 0)
            return true;
        if (!streq(*step, "..") && !streq(*step, "."))
            depth = 0;
    }
    return link->link[0] == '/';
}

static bool same_content(const struct entry *a, const struct entry *b)
{
    if (!a || a->type != b->type)
        return false;
    return a->type == ENTRY_FILE ? hash_equal(a->content, b->content) : streq(a->link, b->link);
}

/* Describes what is at `name`, reading a file only if `earlier` does not vouch for it. */
static void examine(int dir, const char *name, const struct stat *st, const struct entry *earlier,
                    struct entry *out)
{
    if (S_ISDIR(st->st_mode)) {
        out->type = ENTRY_DIR;
    } else if (S_ISLNK(st->st_mode)) {
        char target[PATH_MAX];
        ssize_t len = readlinkat(dir, name, target, sizeof target);
        out->type = ENTRY_LINK;
        out->link = xstrndup(target, (size_t)LARGER(len, 0));
    } else if (S_ISREG(st->st_mode) && earlier && earlier->stamp == stat_stamp(st)) {
        out->type = ENTRY_FILE;
        out->content = earlier->content;
    } else if (S_ISREG(st->st_mode)) {
        AUTO(closep) int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0 && fd_content_hash(fd, &out->content))
            out->type = ENTRY_FILE;
    }
}

static char *beside(const struct entry *entry, const char *name)
{
    return xasprintf("%.*s%s", (int)(path_name(entry->path) - entry->path), entry->path, name);
}

static enum occupant occupant_of(const struct courier *courier, int dir, const char *name,
                                 const struct entry *entry)
{
    struct stat st;
    if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
        return NOBODY;
    AUTO(entry_release) struct entry found = {.path = beside(entry, name)};
    const struct entry *earlier = manifest_find(&courier->earlier, found.path);
    examine(dir, name, &st, earlier, &found);
    return same_content(entry, &found) ? SAME : same_content(earlier, &found) ? OURS : THEIRS;
}

/* The first of NAME.WORD-LABEL, NAME.WORD-LABEL.2, ... that `acceptable` or better occupies. */
static char *spare_name(const struct courier *courier, int dir, const struct entry *entry,
                        const char *word, enum occupant acceptable)
{
    for (int n = 1;; n++) {
        struct buf name = {0};
        buf_addf(&name, "%.*s.%s-%s", LONGEST_STEM, path_name(entry->path), word,
                 courier->delivery->label);
        if (n > 1)
            buf_addf(&name, ".%d", n);
        if (occupant_of(courier, dir, name.data, entry) <= acceptable)
            return buf_take(&name);
        buf_release(&name);
    }
}

/* Clears the way for the entry, or changes *name to one that is clear. */
static struct error *settle_clash(const struct courier *courier, int dir, const struct entry *entry,
                                  char **name)
{
    const struct delivery *delivery = courier->delivery;
    if (delivery->clash == CLASH_YIELD) {
        replace_string(name, spare_name(courier, dir, entry, "from", OURS));
        note(delivery->notes, NOTE_WARNING, "files",
             "kept your own '%s/%s'; the job's is beside it as '%s'", delivery->root, entry->path,
             *name);
        return NULL;
    }
    AUTO(freep) char *aside = spare_name(courier, dir, entry, "before", NOBODY);
    if (renameat(dir, *name, dir, aside) < 0)
        return error_errno("cannot move '%s/%s' aside", delivery->root, entry->path);
    note(delivery->notes, NOTE_WARNING, "files", "'%s/%s' was in the way, and is now '%s'",
         delivery->root, entry->path, aside);
    return NULL;
}

static void remember(struct courier *courier, int dir, const char *name, const struct entry *entry)
{
    struct stat st;
    bool found = fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0;
    VEC_PUSH(&courier->placed, (struct entry){
                                   .path = beside(entry, name),
                                   .link = xstrdup(entry->link),
                                   .type = entry->type,
                                   .content = entry->content,
                                   .stamp = found ? stat_stamp(&st) : 0,
                               });
    courier->count.files++;
    courier->count.bytes += entry->size;
}

/* Fetches first and looks again afterwards: a person may have edited the file meanwhile. */
static struct error *fetch_and_place(struct courier *courier, int dir, const struct entry *entry,
                                     char **name)
{
    AUTO(freep) char *temp = file_temp_name(".gpurig");
    TRY(unpacker_create(&courier->unpacker, entry, temp));
    struct error *err = NULL;
    if (occupant_of(courier, dir, *name, entry) == THEIRS)
        err = settle_clash(courier, dir, entry, name);
    if (!err && renameat(dir, temp, dir, *name) < 0)
        err = error_errno("cannot write '%s/%s'", courier->delivery->root, entry->path);
    if (err)
        unlinkat(dir, temp, 0);
    return err;
}

static struct error *place(struct courier *courier, const struct entry *entry)
{
    AUTO(freep) char *name = xstrdup(path_name(entry->path));
    if (entry->type == ENTRY_DIR)
        return error_ignore(unpacker_create(&courier->unpacker, entry, name), ERR_CONFLICT);

    int dir = -1;
    TRY(unpacker_enter(&courier->unpacker, entry->path, &dir));
    if (occupant_of(courier, dir, name, entry) != SAME)
        TRY(fetch_and_place(courier, dir, entry, &name));
    remember(courier, dir, name, entry);
    return NULL;
}

static struct error *place_all(struct courier *courier, const struct manifest *tree)
{
    const struct delivery *delivery = courier->delivery;
    VEC_EACH (entry, tree) {
        if (entry->type == ENTRY_GONE)
            continue;
        if (entry->type == ENTRY_LINK && !delivery->trusted && link_leaves_tree(entry)) {
            note(delivery->notes, NOTE_WARNING, "files",
                 "left out the link '%s', which points outside, to '%s'", entry->path, entry->link);
            continue;
        }
        AUTO(error_freep) struct error *err = place(courier, entry);
        if (!error_is(err, ERR_CONFLICT)) {
            TRY(TAKE(err));
            continue;
        }
        AUTO(freep) char *why = error_text(err);
        note(delivery->notes, NOTE_WARNING, "files", "left out '%s': %s", entry->path, why);
        courier->count.blocked++;
    }
    return NULL;
}

/* Reads no file: one of the right size counts as the same unless the ledger says otherwise. */
static bool looks_needed(void *context, const struct entry *entry)
{
    const struct courier *courier = context;
    const struct entry *earlier = manifest_find(&courier->earlier, entry->path);
    struct stat st;
    return fstatat(courier->unpacker.root_fd, entry->path, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
           (uint64_t)st.st_size != entry->size || (earlier && !same_content(earlier, entry));
}

static void courier_release(struct courier *courier)
{
    unpacker_release(&courier->unpacker);
    manifest_release(&courier->earlier);
    manifest_release(&courier->placed);
}

struct error *deliver(const struct delivery *delivery, struct manifest *tree, struct delivered *out)
{
    AUTO(courier_release) struct courier courier = {.delivery = delivery};
    TRY(unpacker_start(&courier.unpacker, delivery->objects, delivery->root));
    courier.unpacker.progress = delivery->progress;
    courier.unpacker.context = delivery->context;

    /* Without this ledger every file counts as the person's own, which is safe. */
    AUTO(freep) char *real_root = realpath(delivery->root, NULL);
    const char *known_as = real_root ? real_root : delivery->root;
    AUTO(freep) char *ledger =
        dirs_cache("delivered/%s", hash_name(hash_of(known_as, strlen(known_as))).text);
    manifest_recall(ledger, &courier.earlier);

    manifest_order_for_unpacking(tree);
    unpacker_expect(&courier.unpacker, tree, looks_needed, &courier);
    struct error *err = place_all(&courier, tree);
    manifest_sort(&courier.placed);
    manifest_overlay(&courier.earlier, &courier.placed);
    error_free(manifest_remember(ledger, &courier.earlier));
    courier.count.bytes_fetched = courier.unpacker.bytes_written;
    if (!err)
        *out = courier.count;
    return err;
}
