/* What every unit test includes. Tests run in the root of the source tree. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

#define assert_ok(call)                              \
    do {                                             \
        struct error *unexpected_ = (call);          \
        if (unexpected_)                             \
            fail_msg("%s", error_text(unexpected_)); \
    } while (0)

#define assert_fails(call, expected_kind)                   \
    do {                                                    \
        AUTO(error_freep) struct error *expected_ = (call); \
        assert_true(error_is(expected_, expected_kind));    \
    } while (0)
