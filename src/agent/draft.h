/*
 * What the next snapshot holds, from what the last one held and a look at the files. Pure.
 *
 * Both are views: everything that is kept, with the inputs among it marked `as_sent`.
 */
#pragma once

#include "agent/quiet.h"
#include "store/manifest.h"

/* Which changes a snapshot takes. Any other path stays as it was. */
struct scope {
    bool only_logs;
    const struct strv *held; /* what is left, logs apart: see is_held. Or NULL */
};

enum change { CHANGE_NONE, CHANGE_LOGS, CHANGE_FILES };

/* Appends, sorted, the paths that differ between two looks. Logs are not among them. */
void draft_compare(const struct manifest *before, const struct manifest *after, struct stirs *out);

/* What a snapshot would gain, without the cost of drafting it. */
enum change draft_change(const struct manifest *saved, const struct manifest *look,
                         const struct scope *scope);

struct draft {
    struct manifest view;
    struct {
        VEC(size_t);
    } unread; /* the files of `view` whose content has yet to be read */
    uint64_t unread_bytes;
};

void draft_make(const struct manifest *saved, const struct manifest *look,
                const struct scope *scope, struct draft *out);
void draft_release(struct draft *draft);

/* What is stored of a view: how it differs from the inputs. Free only `items`. */
struct manifest draft_difference(const struct manifest *view);
