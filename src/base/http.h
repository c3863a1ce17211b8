/* HTTP and HTTPS through libcurl, which is set up at the first use. Proxy variables apply. */
#pragma once

#include "base/error.h"
#include "base/notes.h"

/*
 * Fetches `url` to `path`, which appears whole and synced or not at all. A broken transfer goes on
 * from where it stopped, in this call or a later one, if the server vouches that the file is the
 * same; until then it lies in `path`.part. Messages leave out the URL's password and query.
 */
MUST_USE struct error *http_download(const char *url, const char *path, const struct notes *notes);

/* The file of trusted certificates: that of the usual variables, else the system's, else NULL. */
const char *http_ca_bundle(void);

/* `url` without what may be secret in it. */
NONNULL_RESULT char *http_shown_url(const char *url);
