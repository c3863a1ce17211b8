#include "cli/verb.h"

/* clang-format off */
extern const struct verb doctor_verb;
extern const struct verb verb_init;

const struct verb *const verbs[] = {
    &doctor_verb,
    &verb_init,
    NULL,
};
/* clang-format on */
