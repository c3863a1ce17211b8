#include "cloud/s3.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "cloud/endpoint.h"
#include "cloud/login.h"
#include "cloud/xml.h"

#define WRITER_HEADER "x-amz-meta-gpurig-write"
#define LONGEST_PRESIGN_MS (7 * DAY_MS)

enum { PAGE_KEYS = 1000, NOT_MODIFIED = 304, RANGE_NOT_SATISFIABLE = 416 };

struct s3_bucket s3_bucket(struct aws *aws, const char *name, const char *region)
{
    struct s3_bucket bucket = {aws, name};
    snprintf(bucket.region, sizeof bucket.region, "%s", region ? region : "");
    return bucket;
}

/* `action` is the permission that the request needs. */
static struct aws_exchange exchange_for(const struct s3_bucket *bucket, const char *action,
                                        const char *method, const char *key)
{
    return (struct aws_exchange){
        AWS_S3, bucket->region, action, method, bucket->name, key, .anonymous = bucket->anonymous};
}

/* True if the reply names a region that is news. */
static bool learn_region(struct s3_bucket *bucket, const struct http_reply *reply)
{
    const char *region = strv_get(&reply->headers, "x-amz-bucket-region");
    AUTO(json_freep) json_t *error = NULL;
    if (!region && reply->status == 400 && !error_failed(xml_to_json(&reply->body, NULL, &error)))
        region = json_get_text(error, "Region");
    if (!region || !*region || streq(region, bucket->region))
        return false;
    snprintf(bucket->region, sizeof bucket->region, "%s", region);
    return true;
}

static struct error *submit(struct s3_bucket *bucket, struct aws_exchange *exchange)
{
    struct error *err = aws_send(bucket->aws, exchange);
    if (learn_region(bucket, &exchange->reply) && err) {
        error_free(err);
        err = aws_send(bucket->aws, exchange);
    }
    bucket->unanswered |= exchange->unanswered;
    return err;
}

static int64_t age_by_reply(const struct http_reply *reply, int64_t modified_ms)
{
    int64_t now_ms = http_reply_time_ms(reply, "date");
    return modified_ms ? LARGER((now_ms ? now_ms : clock_wall_ms()) - modified_ms, 0) : 0;
}

static void set_etag(struct s3_object *object, const char *etag)
{
    snprintf(object->etag, sizeof object->etag, "%s", etag ? etag : "");
}

static uint64_t number(const char *text)
{
    return text ? strtoull(text, NULL, 10) : 0;
}

static struct s3_object object_in_reply(const struct http_reply *reply)
{
    const char *range = strv_get(&reply->headers, "content-range");
    const char *total = range ? strchr(range, '/') : NULL;
    struct s3_object object = {
        .size = number(total ? total + 1 : strv_get(&reply->headers, "content-length")),
        .modified_ms = http_reply_time_ms(reply, "last-modified"),
    };
    object.age_ms = age_by_reply(reply, object.modified_ms);
    set_etag(&object, strv_get(&reply->headers, "etag"));
    return object;
}

/* A reply to HEAD has no body to say why it failed, so a refusal is asked for again by GET. */
static struct error *submit_head(struct s3_bucket *bucket, struct aws_exchange *exchange)
{
    struct error *err = submit(bucket, exchange);
    if (!err || exchange->reply.status == 404 || exchange->reply.status / 100 > 4 ||
        !exchange->reply.status)
        return err;
    error_free(err);
    exchange->method = "GET";
    strv_set(&exchange->headers, "range", "bytes=0-0");
    err = submit(bucket, exchange);
    if (exchange->reply.status != RANGE_NOT_SATISFIABLE)
        return err;
    error_free(err);
    strv_set(&exchange->headers, "range", NULL); /* it is empty */
    return submit(bucket, exchange);
}

struct error *s3_head(struct s3_bucket *bucket, const char *key, struct s3_object *out)
{
    AUTO(aws_exchange_release) struct aws_exchange exchange =
        exchange_for(bucket, "GetObject", "HEAD", key);
    TRY(submit_head(bucket, &exchange));
    *out = object_in_reply(&exchange.reply);
    return NULL;
}

/* A server may ignore the range and send everything. */
static void take_range(struct http_reply *reply, uint64_t offset, size_t limit, struct buf *out)
{
    struct buf *body = &reply->body;
    if (reply->status == 200)
        buf_consume(body, (size_t)SMALLER(offset, body->len));
    buf_set_len(body, SMALLER(limit, body->len));
    if (out->len)
        buf_add(out, body->data, body->len);
    else
        *out = TAKE_STRUCT(*body);
}

struct error *s3_get(struct s3_bucket *bucket, const char *key, uint64_t offset, size_t limit,
                     struct buf *out, struct s3_object *about)
{
    if (!limit)
        return s3_head(bucket, key, about ? about : &(struct s3_object){0});
    AUTO(aws_exchange_release) struct aws_exchange exchange =
        exchange_for(bucket, "GetObject", "GET", key);
    if (limit <= INT64_MAX - offset)
        strv_addf(&exchange.headers, "range=bytes=%" PRIu64 "-%" PRIu64, offset,
                  offset + limit - 1);
    else if (offset)
        strv_addf(&exchange.headers, "range=bytes=%" PRIu64 "-", offset);
    /* The caller's memory takes the reply, which saves a copy. */
    if (!out->len)
        exchange.reply.body = TAKE_STRUCT(*out);

    struct error *err = submit(bucket, &exchange);
    if (err && exchange.reply.status == RANGE_NOT_SATISFIABLE) {
        error_free(err);
        return about ? s3_head(bucket, key, about) : NULL;
    }
    TRY(err);
    if (about)
        *about = object_in_reply(&exchange.reply);
    take_range(&exchange.reply, offset, limit, out);
    return NULL;
}

struct error *s3_update_copy(struct s3_bucket *bucket, const char *key, struct buf *copy,
                             struct s3_object *about)
{
    AUTO(aws_exchange_release) struct aws_exchange exchange =
        exchange_for(bucket, "GetObject", "GET", key);
    if (*about->etag)
        strv_set(&exchange.headers, "if-none-match", about->etag);
    AUTO(error_freep) struct error *err = submit(bucket, &exchange);
    if (err)
        return exchange.reply.status == NOT_MODIFIED ? NULL : TAKE(err);
    *about = object_in_reply(&exchange.reply);
    buf_release(copy);
    *copy = TAKE_STRUCT(exchange.reply.body);
    return NULL;
}

/* A condition can fail because an earlier try of this very write has landed. */
static struct error *settle_conflict(struct s3_bucket *bucket, const char *key, const char *writer,
                                     struct s3_object *about)
{
    AUTO(aws_exchange_release) struct aws_exchange exchange =
        exchange_for(bucket, "GetObject", "HEAD", key);
    struct error *err = submit_head(bucket, &exchange);
    if (err || !streq(strv_get(&exchange.reply.headers, WRITER_HEADER), writer)) {
        TRY(error_ignore(err, ERR_NOT_FOUND));
        return error_new(ERR_CONFLICT, "s3://%s/%s was changed by someone else", bucket->name, key);
    }
    if (about)
        *about = object_in_reply(&exchange.reply);
    return NULL;
}

struct error *s3_put(struct s3_bucket *bucket, const char *key, const void *data, size_t len,
                     const char *if_etag, struct s3_object *about)
{
    AUTO(aws_exchange_release) struct aws_exchange exchange =
        exchange_for(bucket, "PutObject", "PUT", key);
    exchange.body = data;
    exchange.body_len = len;
    /* Equal contents would not tell our write from a rival's. */
    struct hash writer = {0};
    if (if_etag) {
        if (getentropy(&writer, sizeof writer) < 0)
            return error_errno("cannot get random bytes");
        strv_set(&exchange.headers, WRITER_HEADER, hash_name(writer).text);
        strv_set(&exchange.headers, *if_etag ? "if-match" : "if-none-match",
                 *if_etag ? if_etag : "*");
    }
    struct error *err = submit(bucket, &exchange);
    if (if_etag && (error_is(err, ERR_CONFLICT) || streq(exchange.code, "NoSuchKey"))) {
        error_free(err);
        return settle_conflict(bucket, key, hash_name(writer).text, about);
    }
    TRY(err);
    if (about) {
        *about = (struct s3_object){.size = len};
        set_etag(about, strv_get(&exchange.reply.headers, "etag"));
    }
    return NULL;
}

struct error *s3_delete(struct s3_bucket *bucket, const char *key)
{
    AUTO(aws_exchange_release) struct aws_exchange exchange =
        exchange_for(bucket, "DeleteObject", "DELETE", key);
    return error_ignore(submit(bucket, &exchange), ERR_NOT_FOUND);
}

static void add_content_md5(struct aws_exchange *exchange)
{
    unsigned char digest[EVP_MAX_MD_SIZE], text[2 * EVP_MAX_MD_SIZE];
    unsigned len = 0;
    EVP_Digest(exchange->body, exchange->body_len, digest, &len, EVP_md5(), NULL);
    EVP_EncodeBlock(text, digest, (int)len);
    strv_set(&exchange->headers, "content-md5", (const char *)text);
}

static struct error *delete_page(struct s3_bucket *bucket, char *const keys[], size_t count)
{
    AUTO(buf_release) struct buf body = {0};
    buf_adds(&body, "<Delete xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (size_t i = 0; i < count; i++) {
        buf_adds(&body, "<Object><Key>");
        buf_add_xml_text(&body, keys[i]);
        buf_adds(&body, "</Key></Object>");
    }
    buf_adds(&body, "<Quiet>true</Quiet></Delete>");

    AUTO(aws_exchange_release) struct aws_exchange exchange =
        exchange_for(bucket, "DeleteObject", "POST", NULL);
    strv_set(&exchange.query, "delete", "");
    exchange.body = body.data;
    exchange.body_len = body.len;
    add_content_md5(&exchange);
    TRY(submit(bucket, &exchange));

    /* A key that failed gets a request of its own, with its retries and its own error. */
    AUTO(json_freep) json_t *reply = NULL;
    TRY(xml_to_json(&exchange.reply.body, WORDS("Error"), &reply));
    const json_t *failures = json_object_get(reply, "Error");
    for (size_t i = 0; i < json_array_size(failures); i++) {
        const char *key = json_get_text(json_array_get(failures, i), "Key");
        if (key && *key)
            TRY(s3_delete(bucket, key));
    }
    return NULL;
}

struct error *s3_delete_many(struct s3_bucket *bucket, const struct strv *keys)
{
    for (size_t at = 0; at < keys->len; at += PAGE_KEYS)
        TRY(delete_page(bucket, keys->items + at, SMALLER(keys->len - at, PAGE_KEYS)));
    return NULL;
}

struct error *s3_delete_all(struct s3_bucket *bucket, const char *prefix)
{
    AUTO(s3_listing_release) struct s3_listing listing = {0};
    TRY(s3_list(bucket, &(struct s3_query){prefix}, &listing));
    AUTO(strv_release) struct strv keys = {0};
    VEC_EACH (object, &listing)
        strv_add_owned(&keys, TAKE(object->key));
    return s3_delete_many(bucket, &keys);
}

static void add_listed(const struct http_reply *reply, const json_t *page, const char *list,
                       const char *name_member, struct s3_listing *out)
{
    bool encoded = streq(json_get_text(page, "EncodingType"), "url");
    const json_t *items = json_object_get(page, list);
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        const char *name = json_get_text(item, name_member);
        if (!name)
            continue;
        struct s3_object object = {
            .key = encoded ? url_decode(name) : xstrdup(name),
            .size = number(json_get_text(item, "Size")),
            .modified_ms = clock_parse_iso(json_get_text(item, "LastModified")),
        };
        object.age_ms = age_by_reply(reply, object.modified_ms);
        set_etag(&object, json_get_text(item, "ETag"));
        VEC_PUSH(out, object);
    }
}

/* Replaces *token with that of the next page, or NULL. */
static struct error *list_page(struct s3_bucket *bucket, const struct s3_query *query, size_t most,
                               char **token, struct s3_listing *out)
{
    AUTO(aws_exchange_release) struct aws_exchange exchange =
        exchange_for(bucket, "ListBucket", "GET", NULL);
    strv_set(&exchange.query, "list-type", "2");
    strv_set(&exchange.query, "encoding-type", "url"); /* XML cannot hold every key */
    strv_set(&exchange.query, "prefix", query->prefix);
    strv_set(&exchange.query, "start-after", query->after);
    strv_set(&exchange.query, "delimiter", query->folders ? "/" : NULL);
    strv_set(&exchange.query, "continuation-token", *token);
    strv_addf(&exchange.query, "max-keys=%zu", most);
    TRY(submit(bucket, &exchange));

    AUTO(json_freep) json_t *page = NULL;
    TRY(xml_to_json(&exchange.reply.body, WORDS("Contents", "CommonPrefixes"), &page));
    /* Some other page must not pass for an empty folder. */
    if (!json_get_text(page, "IsTruncated"))
        return error_new(ERR_UNREACHABLE, "the reply is no listing of s3://%s", bucket->name);
    add_listed(&exchange.reply, page, "Contents", "Key", out);
    add_listed(&exchange.reply, page, "CommonPrefixes", "Prefix", out);
    bool more = streq(json_get_text(page, "IsTruncated"), "true");
    replace_string(token, more ? xstrdup(json_get_text(page, "NextContinuationToken")) : NULL);
    return NULL;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const struct s3_object *)a)->key, ((const struct s3_object *)b)->key);
}

struct error *s3_list(struct s3_bucket *bucket, const struct s3_query *query,
                      struct s3_listing *out)
{
    size_t first = out->len, most = query->most ? query->most : SIZE_MAX;
    AUTO(freep) char *token = NULL;
    do
        TRY(list_page(bucket, query, SMALLER(most - (out->len - first), PAGE_KEYS), &token, out));
    while (token && out->len - first < most);
    if (out->len > first)
        qsort(out->items + first, out->len - first, sizeof *out->items, compare_keys);
    return NULL;
}

void s3_listing_release(struct s3_listing *listing)
{
    VEC_EACH (object, listing)
        free(object->key);
    free(listing->items);
    *listing = (struct s3_listing){0};
}

struct error *s3_locate(struct s3_bucket *bucket)
{
    AUTO(aws_exchange_release) struct aws_exchange exchange =
        exchange_for(bucket, "ListBucket", "HEAD", NULL);
    struct error *err = submit(bucket, &exchange);
    if (!err || exchange.reply.status / 100 != 4)
        return err;
    error_free(err);
    AUTO(s3_listing_release) struct s3_listing listing = {0};
    return s3_list(bucket, &(struct s3_query){.most = 1}, &listing); /* whose refusal says why */
}

struct error *s3_presign(struct s3_bucket *bucket, const char *key, int64_t valid_ms, char **out)
{
    if (!bucket->region[0])
        TRY(s3_locate(bucket));
    AUTO(aws_exchange_release) struct aws_exchange exchange =
        exchange_for(bucket, "GetObject", "GET", key);
    AUTO(endpoint_release) struct endpoint endpoint = {0};
    TRY(endpoint_find(bucket->aws, &exchange, &endpoint));
    AUTO(aws_keys_wipe) struct aws_keys keys = {0};
    TRY(login_get(bucket->aws, &keys));
    struct sigv4 request = {
        &keys, "s3",          endpoint.region,        aws_now_ms(bucket->aws),
        "GET", endpoint.path, SIGV4_UNSIGNED_PAYLOAD,
    };
    sigv4_presign(&request, endpoint.host, SMALLER(valid_ms, LONGEST_PRESIGN_MS), &exchange.query);
    *out = endpoint_url(&endpoint, &exchange.query);
    return NULL;
}
