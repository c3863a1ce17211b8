#include "wire/frame.h"

#include "base/cursor.h"
#include "base/file.h"

enum {
    LENGTH_BYTES = 4,
    LENGTHS_BYTES = 2 * LENGTH_BYTES,
    HEAD_LIMIT = 16 << 20,
    BODY_LIMIT = 1 << 30
};

static struct error *connection_lost(void)
{
    return error_new(ERR_UNREACHABLE, "the connection was lost");
}

struct error *frame_write(int fd, const json_t *head, const void *body, size_t len)
{
    AUTO(buf_release) struct buf text = {0}, start = {0};
    buf_add_json(&text, head);
    if (text.len > HEAD_LIMIT || len > BODY_LIMIT)
        return error_new(ERR_FAILED, "a message of %zu bytes is too long to send", text.len + len);

    buf_add_le(&start, text.len, LENGTH_BYTES);
    buf_add_le(&start, len, LENGTH_BYTES);
    buf_add(&start, text.data, text.len);
    return fd_write(fd, start.data, start.len) && fd_write(fd, body, len) ? NULL
                                                                          : connection_lost();
}

/* Memory grows only as bytes arrive, so a false length costs nothing. */
static struct error *read_exactly(int fd, size_t len, struct buf *out)
{
    buf_set_len(out, 0);
    return fd_read(fd, len, out) && out->len == len ? NULL : connection_lost();
}

struct error *frame_read(int fd, struct frame *frame)
{
    AUTO(buf_release) struct buf bytes = {0};
    TRY(read_exactly(fd, LENGTHS_BYTES, &bytes));
    struct cursor lengths = cursor_over(bytes.data, bytes.len);
    size_t head_len = cursor_le(&lengths, LENGTH_BYTES);
    size_t body_len = cursor_le(&lengths, LENGTH_BYTES);
    if (head_len > HEAD_LIMIT || body_len > BODY_LIMIT)
        return error_new(ERR_CORRUPT, "the other side sent something that is not a frame");

    TRY(read_exactly(fd, head_len, &bytes));
    json_decref(TAKE(frame->head));
    TRY(error_wrap(json_parse(bytes.data, bytes.len, &frame->head), "cannot read a frame"));
    return read_exactly(fd, body_len, &frame->body);
}

void frame_release(struct frame *frame)
{
    json_decref(TAKE(frame->head));
    buf_release(&frame->body);
}

json_t *frame_error_head(const struct error *err)
{
    AUTO(freep) char *text = error_text(err);
    json_t *head = json_object();
    json_set_text(head, "error", text);
    json_set_text(head, "kind", error_kind_name(err->kind));
    json_set_text(head, "hint", error_find_hint(err));
    return head;
}

struct error *frame_error(const json_t *head)
{
    const char *text = json_get_text(head, "error"), *hint = json_get_text(head, "hint");
    if (!text)
        return NULL;
    struct error *err = error_new(error_kind_parse(json_get_text(head, "kind")), "%s", text);
    return hint ? error_hint(err, "%s", hint) : err;
}
