/* Objects in S3. Retries and error kinds are those of aws_call. */
#pragma once

#include "base/hash.h"
#include "base/notes.h"
#include "cloud/aws.h"

/* Requests change it, so each thread needs a copy. */
struct s3_bucket {
    struct aws *aws; /* borrowed */
    const char *name;
    char region[32]; /* "" if unknown; corrected when S3 names another */
    bool anonymous;  /* send no signature */
    bool unanswered; /* set when a request may have taken effect unseen */
};

/* `region` may be NULL. Contacts nothing. */
struct s3_bucket s3_bucket(struct aws *aws, const char *name, const char *region);

/* Checks that the bucket exists, and learns its region. */
MUST_USE struct error *s3_locate(struct s3_bucket *bucket);

struct s3_object {
    char *key;     /* in listings only; of a folder, it ends in a slash */
    char etag[80]; /* with its quotes */
    uint64_t size;
    int64_t modified_ms, age_ms; /* by S3's clock */
};

/* Appends up to `limit` bytes from `offset`: none, past the end. `about`, unless NULL, describes
 * the whole object. */
MUST_USE struct error *s3_get(struct s3_bucket *bucket, const char *key, uint64_t offset,
                              size_t limit, struct buf *out, struct s3_object *about);

/* Brings a copy of the whole object, and its `about`, up to date. Both may start empty. An object
 * that has not changed is not transferred. */
MUST_USE struct error *s3_update_copy(struct s3_bucket *bucket, const char *key, struct buf *copy,
                                      struct s3_object *about);

MUST_USE struct error *s3_head(struct s3_bucket *bucket, const char *key, struct s3_object *out);

/*
 * Writes up to 5 GiB. Unless `if_etag` is NULL, the key must have that tag, or for "" be absent;
 * else ERR_CONFLICT. A write that landed but whose reply was lost is a success. `about` may be
 * NULL.
 */
MUST_USE struct error *s3_put(struct s3_bucket *bucket, const char *key, const void *data,
                              size_t len, const char *if_etag, struct s3_object *about);

/* Absent is success. */
MUST_USE struct error *s3_delete(struct s3_bucket *bucket, const char *key);

MUST_USE struct error *s3_delete_many(struct s3_bucket *bucket, const struct strv *keys);

/* Deletes every key that begins with `prefix`. With "", that empties the bucket. */
MUST_USE struct error *s3_delete_all(struct s3_bucket *bucket, const char *prefix);

struct s3_query {
    const char *prefix;
    const char *after; /* NULL, or only keys that sort after this */
    bool folders;      /* whatever lies below a further slash is one entry */
    size_t most;       /* 0: all */
};

struct s3_listing {
    VEC(struct s3_object);
};

/* Appends what matches, sorted by key. */
MUST_USE struct error *s3_list(struct s3_bucket *bucket, const struct s3_query *query,
                               struct s3_listing *out);
void s3_listing_release(struct s3_listing *listing);

/* An address that reads the key without a login, for that long or until the credentials expire. */
MUST_USE struct error *s3_presign(struct s3_bucket *bucket, const char *key, int64_t valid_ms,
                                  char **out);

/*
 * Users' data, named as "s3://bucket/key", else taken as a folder: "s3://bucket/prefix". A public
 * bucket needs no login. An address that names nothing is ERR_NOT_FOUND.
 */
struct s3_source {
    bool is_file;
    uint64_t files, bytes;
    struct hash fingerprint; /* changes when any name or content does */
};

MUST_USE struct error *s3_measure(struct aws *aws, const char *url, struct s3_source *out);

/*
 * Fetches a folder's files into `dir`, or one file to `dir`/ITS-NAME, in parts side by side. Each
 * appears whole or not at all, and one that an earlier call finished is not fetched again. A key
 * that would lead out of `dir` is refused. `notes` may be NULL.
 */
MUST_USE struct error *s3_download(struct aws *aws, const char *url, const char *dir,
                                   const struct notes *notes);
