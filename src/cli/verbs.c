#include "cli/verb.h"

/* clang-format off */
extern const struct verb doctor_verb;
extern const struct verb verb_init;
extern const struct verb verb_explain;
extern const struct verb verb_top;

const struct verb *const verbs[] = {
    &doctor_verb,
    &verb_init,
    &verb_explain,
    &verb_top,
    NULL,
};
/* clang-format on */
