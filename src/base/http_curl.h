/* What downloads and requests share. */
#pragma once

#include <curl/curl.h>

#include "base/error.h"

NONNULL_RESULT CURL *http_handle_new(void);

/* Sets the address, time limits and trusted certificates. `bundle` may be NULL. */
void http_handle_aim(CURL *curl, const char *url, const char *bundle);

/* What is worth another try is ERR_UNREACHABLE. */
NONNULL_RESULT struct error *http_transport_error(CURLcode code, const char *detail);
