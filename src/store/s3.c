/* A store below a prefix of an S3 bucket. */
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "store/s3_flight.h"
#include "store/s3_outbox.h"
#include "store/s3_stream.h"
#include "store/store.h"

enum { POLL_MS = 1000, COPIES = 16 };

/* Records are read again and again, seldom change, and are paid for by the byte. */
struct copy {
    char *name;
    struct buf bytes;
    struct s3_object about;
};

struct s3_store {
    struct store store;
    pid_t pid;
    char *bucket_name, *prefix;
    struct s3_bucket bucket;
    struct uploads uploads;
    struct downloads downloads;
    struct outbox *outbox;
    struct copy copies[COPIES];
    size_t copies_made;
};

static struct s3_store *s3_of(struct store *store)
{
    return (struct s3_store *)store;
}

static struct error *locate(const struct s3_store *s3, const char *key, char **out)
{
    AUTO(freep) char *bare = xstrndup(key, strlen(key) - ends_with(key, "/"));
    if (!path_is_plain(bare) || strstr(key, STREAM_BLOCKS))
        return error_new(ERR_FAILED, "'%s' is no key of a store", key);
    *out = xasprintf("%s%s", s3->prefix, key);
    return NULL;
}

static void copy_release(struct copy *copy)
{
    free(copy->name);
    buf_release(&copy->bytes);
    *copy = (struct copy){0};
}

static struct copy *copy_of(struct s3_store *s3, const char *name)
{
    for (size_t i = 0; i < COPIES; i++)
        if (streq(s3->copies[i].name, name))
            return &s3->copies[i];
    struct copy *oldest = &s3->copies[s3->copies_made++ % COPIES];
    copy_release(oldest);
    oldest->name = xstrdup(name);
    return oldest;
}

static struct error *read_with_version(struct s3_store *s3, const char *name, uint64_t offset,
                                       size_t limit, struct buf *out, struct version *version)
{
    struct copy *copy = copy_of(s3, name);
    TRY(s3_update_copy(&s3->bucket, name, &copy->bytes, &copy->about));
    size_t start = (size_t)SMALLER(offset, copy->bytes.len);
    buf_add(out, buf_str(&copy->bytes) + start, SMALLER(limit, copy->bytes.len - start));
    snprintf(version->text, sizeof version->text, "%s", copy->about.etag);
    return NULL;
}

static struct error *s3_store_read(struct store *store, const char *key, uint64_t offset,
                                   size_t limit, struct buf *out, struct version *version)
{
    struct s3_store *s3 = s3_of(store);
    AUTO(freep) char *name = NULL;
    TRY(locate(s3, key, &name));
    size_t before = out->len;
    struct error *err = NULL;
    if (!offset && !version && downloads_take(&s3->downloads, &s3->bucket, name, out, &err)) {
        buf_set_len(out, before + SMALLER(out->len - before, limit));
        return err;
    }
    TRY(outbox_drain(s3->outbox, name));
    return version ? read_with_version(s3, name, offset, limit, out, version)
                   : stream_read(&s3->bucket, name, offset, limit, out, NULL);
}

static void s3_store_prefetch(struct store *store, const struct strv *keys)
{
    struct s3_store *s3 = s3_of(store);
    struct strv names = {0};
    VEC_EACH (key, keys) {
        char *name = NULL;
        if (!error_failed(locate(s3, *key, &name)))
            strv_add_owned(&names, name);
    }
    downloads_plan(&s3->downloads, &s3->bucket, names);
}

static struct error *s3_store_swap(struct store *store, const char *key, const struct buf *data,
                                   struct version *version)
{
    AUTO(freep) char *name = NULL;
    TRY(locate(s3_of(store), key, &name));
    struct s3_object about = {0};
    TRY(s3_put(&s3_of(store)->bucket, name, data->data, data->len, version->text, &about));
    snprintf(version->text, sizeof version->text, "%s", about.etag);
    return NULL;
}

static struct error *s3_store_put(struct store *store, const char *key, const void *data,
                                  size_t len)
{
    struct s3_store *s3 = s3_of(store);
    AUTO(freep) char *name = NULL;
    TRY(locate(s3, key, &name));
    return uploads_add(&s3->uploads, &s3->bucket, name, data, len);
}

static struct error *s3_store_flush(struct store *store)
{
    struct error *err = uploads_finish(&s3_of(store)->uploads);
    return err ? err : outbox_drain(s3_of(store)->outbox, "");
}

static struct error *s3_store_append(struct store *store, const char *key, const void *data,
                                     size_t len, bool durable)
{
    struct s3_store *s3 = s3_of(store);
    AUTO(freep) char *name = NULL;
    TRY(locate(s3, key, &name));
    TRY(outbox_add(s3->outbox, name, data, len));
    return durable ? outbox_drain_everyones(s3->outbox, name) : NULL;
}

/* A long stream is as old as its last block. */
static struct error *date_stream(struct s3_store *s3, const char *prefix, const char *blocks,
                                 struct listing *out)
{
    AUTO(freep) char *key = xstrndup(blocks, strlen(blocks) - strlen(STREAM_BLOCKS));
    uint64_t index = 0;
    for (size_t i = out->len; i-- > 0;)
        if (streq(out->items[i].name, skip_prefix(key, prefix)))
            return stream_last_block(&s3->bucket, key, &index, &out->items[i].age_ms);
    return NULL;
}

static struct error *s3_store_list(struct store *store, const char *prefix, struct listing *out)
{
    struct s3_store *s3 = s3_of(store);
    AUTO(freep) char *whole = NULL;
    TRY(locate(s3, prefix, &whole));
    TRY(outbox_drain(s3->outbox, whole));
    AUTO(s3_listing_release) struct s3_listing found = {0};
    TRY(s3_list(&s3->bucket, &(struct s3_query){whole, .folders = true}, &found));
    VEC_EACH (object, &found) {
        const char *name = skip_prefix(object->key, whole);
        if (ends_with(object->key, STREAM_BLOCKS))
            TRY(date_stream(s3, whole, object->key, out));
        else if (name && *name && *name != '/')
            VEC_PUSH(out, (struct listed){xstrndup(name, strcspn(name, "/")), object->age_ms});
    }
    return NULL;
}

static struct error *s3_store_remove(struct store *store, const char *key)
{
    struct s3_store *s3 = s3_of(store);
    AUTO(freep) char *name = NULL;
    TRY(locate(s3, key, &name));
    outbox_discard(s3->outbox, name);
    if (ends_with(name, "/"))
        return s3_delete_all(&s3->bucket, name);
    AUTO(freep) char *blocks = xasprintf("%s" STREAM_BLOCKS, name);
    TRY(s3_delete_all(&s3->bucket, blocks));
    return s3_delete(&s3->bucket, name);
}

static struct error *s3_store_remove_puts(struct store *store, const struct strv *keys)
{
    AUTO(strv_release) struct strv names = {0};
    VEC_EACH (key, keys) {
        char *name = NULL;
        TRY(locate(s3_of(store), *key, &name));
        strv_add_owned(&names, name);
    }
    return s3_delete_many(&s3_of(store)->bucket, &names);
}

static struct error *s3_store_wait(UNUSED struct store *store, UNUSED const char *prefix,
                                   int timeout_ms)
{
    clock_sleep_ms(timeout_ms < 0 ? POLL_MS : SMALLER(timeout_ms, POLL_MS));
    return NULL;
}

static void s3_store_free(struct store *store)
{
    struct s3_store *s3 = s3_of(store);
    /* After a fork, the threads and connections are still the parent's. */
    if (s3->pid != getpid())
        return;
    error_free(uploads_finish(&s3->uploads));
    downloads_plan(&s3->downloads, &s3->bucket, (struct strv){0});
    outbox_free(s3->outbox);
    for (size_t i = 0; i < COPIES; i++)
        copy_release(&s3->copies[i]);
    aws_freep(&s3->bucket.aws);
    free(s3->bucket_name);
    free(s3->prefix);
    free(s3);
}

static const struct store_ops s3_ops = {
    .read = s3_store_read,
    .swap = s3_store_swap,
    .put = s3_store_put,
    .flush = s3_store_flush,
    .append = s3_store_append,
    .list = s3_store_list,
    .remove = s3_store_remove,
    .wait = s3_store_wait,
    .free = s3_store_free,
    .prefetch = s3_store_prefetch,
    .remove_puts = s3_store_remove_puts,
};

struct store *store_in_s3(const char *profile, bool on_instance, const char *bucket,
                          const char *region, const char *prefix)
{
    struct s3_store *s3 = xmalloc(sizeof *s3);
    *s3 = (struct s3_store){{&s3_ops}, getpid(), xstrdup(bucket), xstrdup(prefix ? prefix : "")};
    s3->bucket = s3_bucket(on_instance ? aws_open_on_instance() : aws_open(profile),
                           s3->bucket_name, region);
    s3->outbox = outbox_new(s3->bucket);
    return &s3->store;
}
