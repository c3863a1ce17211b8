#include "stack/setup/toml.h"

#include "base/text.h"

/* Steps over the string that begins at `at`. Escapes stay as they are written. */
static const char *read_string(const char *at, struct strv *out)
{
    size_t quotes = at[1] == at[0] && at[2] == at[0] ? 3 : 1;
    const char *begin = at + quotes, *end = begin;
    while (*end && strncmp(end, at, quotes) != 0)
        end += *at == '"' && *end == '\\' && end[1] ? 2 : 1;
    if (out)
        strv_add_owned(out, xstrndup(begin, (size_t)(end - begin)));
    return *end ? end + quotes : end;
}

/* Steps to the end of the line on which a value ends. */
static const char *read_value(const char *at, struct strv *out)
{
    for (ptrdiff_t depth = 0; *at && (*at != '\n' || depth > 0);) {
        if (*at == '"' || *at == '\'') {
            at = read_string(at, out);
        } else if (*at == '#') {
            at += strcspn(at, "\n");
        } else if (out && !depth && starts_with(at, "false")) {
            strv_add(out, "false");
            at += strlen("false");
        } else {
            depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
            at++;
        }
    }
    return at;
}

static const char *read_key(const char *at, struct buf *out)
{
    for (; *at && !strchr("=]#\n", *at); at++)
        if (!strchr("[\"' \t\r", *at))
            buf_addc(out, *at);
    return at;
}

bool toml_find(const char *text, const char *key, struct strv *out)
{
    AUTO(buf_release) struct buf name = {0};
    size_t table_len = 0;
    bool found = false;
    for (const char *at = text; *(at += strspn(at, " \t\r\n"));) {
        bool heading = *at == '[';
        if (name.data)
            buf_set_len(&name, heading ? 0 : table_len);
        at = read_key(at, &name);
        bool match = streq(buf_str(&name), key);
        found |= match;
        if (heading) {
            buf_addc(&name, '.');
            table_len = name.len;
        }
        at = *at == '=' ? read_value(at, match ? out : NULL) : at + strcspn(at, "\n");
    }
    return found;
}
