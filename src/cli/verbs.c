#include "cli/verb.h"

/* clang-format off */

const struct verb *const verbs[] = {
    NULL,
};
/* clang-format on */
