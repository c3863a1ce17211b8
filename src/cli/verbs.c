#include "cli/verb.h"

/* clang-format off */
extern const struct verb verb_init;

const struct verb *const verbs[] = {
    &verb_init,
    NULL,
};
/* clang-format on */
