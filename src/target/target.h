/* A target runs attempts. Other code asks what it can do, never what it is called. */
#pragma once

#include "base/notes.h"
#include "job/record.h"
#include "store/store.h"

/* A target that cannot be reached is SEEN_UNKNOWN, never SEEN_GONE. */
enum seen { SEEN_UNKNOWN, SEEN_RUNNING, SEEN_GONE };

enum release {
    RELEASE_SECRETS, /* of a job that has ended, with whatever would start it again */
    RELEASE_FOLDER,  /* also its working folder */
    RELEASE_ALL,     /* of a job that is being removed */
};

struct target {
    const struct target_ops *ops;
    char *name;  /* as --on spells it */
    char *place; /* what follows the first slash in that, or NULL */
    const struct notes *notes;
    bool may_prompt;     /* for a password, on the terminal */
    struct store *store; /* usable after `reach` */
};

struct target_ops {
    const char *name;
    bool needs_place;
    bool callers_environment; /* jobs there inherit the variables of whoever typed `run` */

    /* A zeroed target of this kind. */
    struct target *(*make)(void);
    void (*free)(struct target *);

    /* Opens the store. After ERR_UNREACHABLE from anything, this is how to try again. */
    struct error *(*reach)(struct target *);

    /* Refuses, by name, what the target cannot honour. */
    struct error *(*check)(struct target *, const struct spec *);

    /* Hands over a job's secrets, as NAME=VALUE. NULL keeps those that are there already. */
    struct error *(*provide)(struct target *, const struct record *, const struct strv *secrets);

    /* These concern the record's current attempt. Launching it again starts no second one. */
    struct error *(*launch)(struct target *, const struct record *);
    struct error *(*observe)(struct target *, const struct record *, enum seen *out);

    /* Has it save and end, as the record says it should. Succeeds if it is gone. */
    struct error *(*end)(struct target *, const struct record *);

    /* Saves what an attempt left unsaved. NULL where its files go with the machine. */
    struct error *(*salvage)(struct target *, const struct record *);
    struct error *(*release)(struct target *, const struct record *, enum release);

    /* Replaces this process with a shell, or `command` unless NULL, in the job's folder. */
    struct error *(*connect)(struct target *, const struct record *, const char *const command[]);

    /* Puts a question of agent/serve.c to the machine. `details` may be NULL. */
    struct error *(*ask)(struct target *, const char *question, json_t *details, json_t **out);
};

/* Understands a name as --on takes it; NULL is "local". Nothing is contacted yet. */
MUST_USE struct error *target_new(const char *name, struct target **out);
void target_freep(struct target **target);
