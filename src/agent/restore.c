#include "agent/restore.h"

#include <stdio.h>
#include <unistd.h>

#include "agent/kept.h"
#include "agent/workspace.h"
#include "base/dirs.h"
#include "base/file.h"
#include "base/text.h"
#include "store/deliver.h"
#include "store/inputs.h"
#include "store/unpack.h"

/* Makes the paths of a tree begin with `dest`; a lone file becomes `dest` itself. */
static void move_below(struct manifest *tree, const char *dest, bool is_file)
{
    VEC_EACH (entry, tree)
        replace_string(&entry->path, path_join(dest, is_file ? "" : entry->path));
}

struct error *restore_view(const struct job *job, struct manifest *view)
{
    struct objects objects = inputs_objects(job->store);
    VEC_EACH (input, &job->record.inputs) {
        if (input->kind == INPUT_DATA || spec_is_outside(input->dest))
            continue;
        AUTO(manifest_release) struct manifest tree = {0};
        TRY(objects_read_manifest(&objects, input->tree, &tree));
        if (*input->dest)
            move_below(&tree, input->dest, input->is_file);
        VEC_EACH (entry, &tree)
            entry->was_sent = entry->as_sent = true;
        manifest_overlay(view, &tree);
    }
    return NULL;
}

/* The copy gets its name only when it is whole and on the disk. */
static struct error *unpack_data(const struct objects *objects, struct manifest *tree,
                                 const char *dir)
{
    AUTO(freep)
    char *parent = path_parent(dir), *temp = xasprintf("%s.part", dir),
         *lock_path = xasprintf("%s.lock", dir);
    TRY(dir_make(parent, 0700));
    AUTO(closep) int lock = -1;
    TRY(file_lock(lock_path, true, &lock));
    if (dir_exists(dir))
        return NULL;

    VEC_EACH (entry, tree)
        entry->mode &= 0555;
    TRY(path_remove(temp));
    struct error *err = unpack_tree(*objects, tree, temp);
    if (!err && (syncfs(lock) < 0 || rename(temp, dir) < 0))
        err = error_errno("cannot write '%s'", dir);
    return err ? error_first(err, path_remove(temp)) : NULL;
}

static struct error *link_data(const struct job *job, const struct input *input,
                               const char *workdir)
{
    struct objects objects = inputs_objects(job->store);
    AUTO(freep) char *dir = dirs_cache("data/%s", hash_name(input->tree).text);
    AUTO(manifest_release) struct manifest tree = {0};
    if (input->is_file || !dir_exists(dir)) {
        TRY(objects_read_manifest(&objects, input->tree, &tree));
        TRY(unpack_data(&objects, &tree, dir));
    }
    AUTO(manifest_release) struct manifest link = {0};
    VEC_PUSH(&link,
             (struct entry){
                 .type = ENTRY_LINK,
                 .path = xstrdup(input->dest),
                 .link = path_join(dir, input->is_file && tree.len ? tree.items[0].path : ""),
             });
    return unpack_tree(objects, &link, workdir);
}

/* Writes a tree, or its one file, to a path that is not ours, and loses nothing that is there. */
static struct error *deliver_outside(const struct job *job, struct objects objects,
                                     struct manifest *tree, const char *path, bool is_file,
                                     const struct notes *notes)
{
    AUTO(freep) char *root = is_file ? path_parent(path) : xstrdup(path);
    if (is_file)
        move_below(tree, path_name(path), true);
    struct delivery delivery = {.objects = objects,
                                .root = root,
                                .clash = CLASH_DISPLACE,
                                .label = job->record.id,
                                .trusted = true,
                                .notes = notes};
    struct delivered count = {0};
    TRY(deliver(&delivery, tree, &count));
    return count.blocked ? error_new(ERR_FAILED, "something is in the way in '%s'", root) : NULL;
}

static struct error *mount_outside(const struct job *job, const struct input *input,
                                   const struct notes *notes)
{
    struct objects objects = inputs_objects(job->store);
    AUTO(manifest_release) struct manifest tree = {0};
    TRY(objects_read_manifest(&objects, input->tree, &tree));
    AUTO(freep) char *path = path_expand(input->dest);
    struct error *err = deliver_outside(job, objects, &tree, path, input->is_file, notes);
    if (error_is(err, ERR_DENIED))
        err =
            error_hint(err, "gpurig works without root: mount it below ~ or in the working folder");
    return error_wrap(err, "cannot copy file_mounts to '%s'", input->dest);
}

struct error *restore_inputs(const struct job *job, const struct notes *notes,
                             struct manifest *view)
{
    /* At once, not in the background: the disk may not hold both. */
    AUTO(freep) char *workdir = workspace_path(job->record.id, "files");
    TRY(path_remove(workdir));
    TRY(restore_view(job, view));
    TRY(unpack_tree(inputs_objects(job->store), view, workdir));
    VEC_EACH (input, &job->record.inputs) {
        if (input->kind == INPUT_DATA)
            TRY(error_wrap(link_data(job, input, workdir), "cannot put the data '%s' in place",
                           input->dest));
        else if (spec_is_outside(input->dest))
            TRY(mount_outside(job, input, notes));
    }
    return NULL;
}

struct error *restore_read(const struct job *job, const struct snapshot *snapshot,
                           struct manifest *out)
{
    AUTO(freep) char *prefix = job_objects_prefix(job->record.id);
    return objects_read_manifest(&(struct objects){job->store, prefix}, snapshot->tree, out);
}

/* What an earlier attempt wrote outside and did not save may be torn, so the next must not find it.
 */
static struct error *set_unsaved_aside(const struct record *record, struct kept *kept,
                                       const struct manifest *snapshot, const struct notes *notes)
{
    AUTO(manifest_release) struct manifest look = {0};
    TRY(kept_scan(kept, &look));
    AUTO(strv_release) struct strv places = {0};
    for (struct manifest_pair pair = {{&look, snapshot}}; manifest_pair_next(&pair);) {
        const struct outside *outside = kept_outside(kept, pair.path);
        if (!outside || !pair.a || (pair.b && entry_looks_same(pair.a, pair.b)))
            continue;
        if (!pair.b && pair.a->mtime_ns / 1000000 > record->previous_ended_ms)
            continue; /* someone else's, since then */
        AUTO(freep)
        char *place =
            xasprintf("%s.unsaved-%s.%d", outside->path, record->id, record->attempt.number - 1);
        AUTO(freep)
        char *from = kept_locate(kept, pair.path),
             *to = path_join(place, path_inside(pair.path, outside->prefix));
        AUTO(freep) char *to_dir = path_parent(to), *from_dir = path_parent(from);
        TRY(dir_make(to_dir, 0777));
        if (rename(from, to) < 0)
            return error_errno("cannot move '%s' aside", from);
        if (path_inside(from_dir, outside->path) && !streq(from_dir, outside->path))
            rmdir(from_dir); /* an empty one would look like a checkpoint */
        if (!strv_has(&places, place))
            strv_add(&places, place);
    }
    VEC_EACH (place, &places)
        note(notes, NOTE_WARNING, "files", "files that were not in the snapshot are now in '%s'",
             *place);
    return NULL;
}

/* Copies the entries that belong to one outside path, or with NULL to the working folder. */
static void select_part(const struct kept *kept, const struct manifest *snapshot,
                        const struct outside *outside, struct manifest *out)
{
    VEC_EACH (entry, snapshot) {
        if (kept_outside(kept, entry->path) != outside)
            continue;
        struct entry *copy = VEC_PUSH(out, entry_copy(entry));
        if (outside)
            replace_string(&copy->path, xstrdup(path_inside(entry->path, outside->prefix)));
    }
}

struct error *restore_snapshot(const struct job *job, const struct manifest *snapshot,
                               const struct notes *notes)
{
    AUTO(kept_release) struct kept kept = {0};
    kept_start(&kept, &job->record);
    AUTO(freep) char *prefix = job_objects_prefix(job->record.id);
    struct objects objects = {job->store, prefix};

    AUTO(manifest_release) struct manifest part = {0};
    select_part(&kept, snapshot, NULL, &part);
    TRY(unpack_tree(objects, &part, kept.workdir));

    if (kept.outside.len && job->record.attempt.number > 1)
        TRY(set_unsaved_aside(&job->record, &kept, snapshot, notes));
    VEC_EACH (outside, &kept.outside) {
        manifest_release(&part);
        select_part(&kept, snapshot, outside, &part);
        if (part.len)
            TRY(deliver_outside(job, objects, &part, outside->path, !*part.items[0].path, notes));
    }
    return NULL;
}

void restore_forget_data(struct store *store)
{
    AUTO(freep) char *dir = dirs_cache("data");
    AUTO(strv_release) struct strv names = {0};
    AUTO(hashset_release) struct hashset present = {0};
    struct objects objects = inputs_objects(store);
    /* In this order: a copy is made only of what the store had before. */
    if (error_failed(dir_list(dir, &names)) || error_failed(objects_list(&objects, &present)))
        return;
    VEC_EACH (name, &names) {
        AUTO(freep)
        char *stem = xstrndup(*name, strcspn(*name, ".")), *path = path_join(dir, *name);
        struct hash tree;
        if (hash_parse(stem, &tree) && !hashset_has(&present, tree))
            error_free(path_remove(path));
    }
}
