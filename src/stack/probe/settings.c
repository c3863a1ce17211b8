/* Variables that are set where the doctor's own environment may not show them. */
#include <ctype.h>

#include "base/file.h"
#include "stack/probe/probes.h"

#define NAME_CHARS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

enum { MAX_VALUE = 4096, MAX_SETTINGS = 256, MAX_SCRIPTS = 32, SCRIPT_BYTES = 16 << 10 };

static const char *value_of(const struct facts *facts, const char *name)
{
    for (size_t i = facts->shell_settings.len; i-- > 0;)
        if (streq(facts->shell_settings.items[i].name, name))
            return facts->shell_settings.items[i].value;
    return streq(name, "HOME") ? facts->home : "";
}

/* Appends what "$NAME" or "${NAME...}" at `text` stands for, and returns what follows it. */
static const char *expand(const struct facts *facts, const char *text, struct buf *value)
{
    const char *start = text + 1 + (text[1] == '{');
    AUTO(freep) char *name = xstrndup(start, strspn(start, NAME_CHARS));
    const char *end = start + strlen(name), *known = value_of(facts, name);
    if (text[1] != '{') {
        buf_adds(value, known);
        return end;
    }
    /* The usual way to extend a list is ${NAME:+:$NAME}, or ${NAME:+$NAME:}. */
    const char *joint = *known && starts_with(end, ":+") ? ":" : "";
    buf_addf(value, "%s%s%s", starts_with(end, ":+:") ? joint : "", known,
             starts_with(end, ":+:") ? "" : joint);
    for (int depth = 1; *end && depth; end++)
        depth += (*end == '{') - (*end == '}');
    return end;
}

static char *read_value(const struct facts *facts, const char *text)
{
    struct buf value = {0};
    for (char quote = 0; *text && value.len < MAX_VALUE && (quote || !strchr(" \t;", *text));) {
        if (quote ? *text == quote : *text == '"' || *text == '\'') {
            quote = quote ? '\0' : *text;
            text++;
        } else if (*text == '$' && quote != '\'') {
            text = expand(facts, text, &value);
        } else if (*text == '~' && !quote && (!value.len || value.data[value.len - 1] == ':')) {
            buf_adds(&value, facts->home);
            text++;
        } else {
            buf_addc(&value, *text++);
        }
    }
    return buf_take(&value);
}

/* Other variables may hold secrets, and are none of the doctor's business. */
static bool concerns_gpus(const char *name)
{
    return streq(name, "PATH") || starts_with(name, "LD_") || streq(name, "XLA_FLAGS") ||
           mentions(name, WORDS("CUDA", "CUDNN", "THEANO_FLAGS", "PYTENSOR_FLAGS"));
}

static void read_shell_line(struct facts *facts, const char *file, int number, const char *line)
{
    line += strspn(line, " \t");
    if (starts_with(line, "export "))
        line += strlen("export ");
    size_t len = strspn(line, NAME_CHARS);
    AUTO(freep) char *name = xstrndup(line, len);
    if (line[len] != '=' || !concerns_gpus(name) || facts->shell_settings.len >= MAX_SETTINGS)
        return;
    const char *value = facts_keep(facts, read_value(facts, line + len + 1));
    VEC_PUSH(&facts->shell_settings,
             (struct shell_setting){file, number, facts_keep(facts, TAKE(name)), value});
}

/* Finds os.environ["CUDA_VISIBLE_DEVICES"] = "1" where no condition or function holds it. */
static void read_script_line(struct facts *facts, const char *file, int number, const char *line)
{
    static const char name[] = "CUDA_VISIBLE_DEVICES";
    const char *rest = starts_with(line, "os.environ[") ? strstr(line, name) : NULL;
    if (!rest)
        return;
    rest += strlen(name);
    rest += strspn(rest, "'\"] ");
    if (*rest != '=')
        return;
    rest += 1 + strspn(rest + 1, " ");
    size_t len = *rest == '"' || *rest == '\'' ? strspn(rest + 1, "0123456789, -") : 0;
    if (*rest && rest[len + 1] == *rest && !isalnum((unsigned char)*rest))
        VEC_PUSH(
            &facts->script_settings,
            (struct shell_setting){file, number, name, facts_keep(facts, xstrndup(rest + 1, len))});
}

static void read_lines(struct facts *facts, const char *path, size_t limit,
                       void (*read_line)(struct facts *, const char *, int, const char *))
{
    AUTO(buf_release) struct buf text = {0};
    if (!root_read(&facts->root, path, limit, &text))
        return;
    const char *file = facts_keep(facts, xstrdup(path));
    int number = 0;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
        read_line(facts, file, ++number, line);
}

void probe_settings(struct facts *facts)
{
    static const char *const start_up_files[] = {".bashrc", ".zshrc"};
    for (size_t i = 0; i < ARRAY_LEN(start_up_files); i++) {
        AUTO(freep) char *path = path_join(facts->home, start_up_files[i]);
        read_lines(facts, path, 16 * SCRIPT_BYTES, read_shell_line);
    }

    const char *theanorc = facts_read(facts, facts->home, ".theanorc");
    facts->theano_root = facts_field(facts, theanorc ? strstr(theanorc, "[cuda]") : NULL, "root");

    AUTO(strv_release) struct strv scripts = {0};
    if (facts->gpus.len)
        root_glob_in(&facts->root, facts->cwd, "*.py", &scripts);
    for (size_t i = 0; i < SMALLER(scripts.len, MAX_SCRIPTS); i++)
        read_lines(facts, scripts.items[i], SCRIPT_BYTES, read_script_line);
}
