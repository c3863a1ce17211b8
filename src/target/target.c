#include "target/target.h"

#include <ctype.h>

#include "base/text.h"

extern const struct target_ops local_ops, ssh_ops;
static const struct target_ops *const targets[] = {&local_ops, &ssh_ops};

/* Kinds that job files name, and that must not be taken for a host's alias. */
static const char *const unsupported[] = {"aws", "gcp", "cloud", "slurm", "k8s", "job"};

static struct error *check_place(const struct target_ops *ops, const char *place)
{
    if (!ops->needs_place)
        return place ? error_new(ERR_USAGE, "nothing may follow '%s'", ops->name) : NULL;
    if (!place || !*place)
        return error_new(ERR_USAGE, "'%s' needs a host", ops->name);
    for (const char *p = place; *p; p++)
        if (place[0] == '-' || !(isalnum((unsigned char)*p) || strchr("-_.@:[]%+", *p)))
            return error_new(ERR_USAGE, "'%s' is not the name of a host", place);
    return NULL;
}

static struct error *parse(const char *name, const struct target_ops **ops, const char **place)
{
    AUTO(freep) char *kind = xstrndup(name, strcspn(name, "/"));
    *place = name[strlen(kind)] ? name + strlen(kind) + 1 : NULL;
    if (word_index(kind, unsupported, ARRAY_LEN(unsupported)) >= 0)
        return error_new(ERR_USAGE, "this gpurig cannot run on '%s'", name);
    for (size_t i = 0; i < ARRAY_LEN(targets); i++) {
        if (streq(targets[i]->name, kind)) {
            *ops = targets[i];
            return check_place(*ops, *place);
        }
    }
    if (*place)
        return error_new(ERR_USAGE, "'%s' is not a kind of target", kind);
    *ops = &ssh_ops;
    *place = name;
    return check_place(*ops, *place);
}

struct error *target_new(const char *name, struct target **out)
{
    const struct target_ops *ops = &local_ops;
    const char *place = NULL;
    if (name)
        TRY(error_hint(parse(name, &ops, &place), "use --on local, or --on ssh/HOST for a server"));

    struct target *target = ops->make();
    target->ops = ops;
    target->place = xstrdup(place);
    target->name = place ? xasprintf("%s/%s", ops->name, place) : xstrdup(ops->name);
    *out = target;
    return NULL;
}

void target_freep(struct target **target)
{
    if (!*target)
        return;
    store_freep(&(*target)->store);
    free((*target)->name);
    free((*target)->place);
    (*target)->ops->free(*target);
    *target = NULL;
}
