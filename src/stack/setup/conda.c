#include "stack/setup/conda.h"

#include <ctype.h>
#include <fnmatch.h>

#include "base/file.h"
#include "base/text.h"
#include "job/file/parse.h"
#include "known/table.h"
#include "stack/solve/packages.h"

extern const struct known_table conda_table;

/* The wheel for a conda package: "" if none is needed, NULL if none is known. */
static const char *wheel_for(const char *name)
{
    KNOWN_EACH (row, &conda_table) {
        AUTO(strv_release) struct strv patterns = {0};
        strv_split(&patterns, known_text(row, "conda"), ",");
        VEC_EACH (pattern, &patterns)
            if (fnmatch(*pattern, name, 0) == 0)
                return streq(known_text(row, "pip"), "same") ? name : known_text(row, "pip");
    }
    return NULL;
}

/* What follows the name. "=1.2", " 1.2" and "=1.2=py311_0" are the series 1.2; the rest is pip's.
 */
static char *pip_limits(const char *limits)
{
    const char *version = limits + strspn(limits, " ");
    version += *version == '=';
    version += strspn(version, " ");
    if (!isdigit((unsigned char)*version))
        return xstrdup(streq(version, "*") ? "" : limits);
    size_t len = strspn(version, "0123456789.");
    if (isalpha((unsigned char)version[len]) || version[len] == '+')
        return xasprintf("==%.*s", (int)strcspn(version, "= "), version);
    return xasprintf("==%.*s.*", (int)(len - (version[len - 1] == '.')), version);
}

/* uv takes a bare version as a series, and then prefers a Python of that name. */
static void take_python(const char *limits, struct wants *wants)
{
    AUTO(freep) char *range = pip_limits(limits);
    const char *exact = skip_prefix(range, "==");
    if (wants->python || !*range)
        return;
    wants->python = exact && !strchr(exact, ',')
                        ? xstrndup(exact, strlen(exact) - (ends_with(exact, ".*") ? 2 : 0))
                        : TAKE(range);
}

struct error *conda_take_stack_entry(const char *entry, struct wants *wants)
{
    entry += strspn(entry, " ");
    AUTO(freep) char *name = package_name(entry);
    const char *extras = entry + strlen(name), *wheel = wheel_for(name);
    const char *limits = *extras == '[' && strchr(extras, ']') ? strchr(extras, ']') + 1 : extras;
    if (!isalnum((unsigned char)*entry) || !strchr(" =<>!~", *limits)) {
        buf_addf(&wants->lines, "%s\n", entry);
    } else if (streq(name, "python")) {
        take_python(limits, wants);
    } else if (streq(wheel, "") && starts_with(name, "cud")) {
        return error_hint(error_new(ERR_USAGE, "'%s' in 'stack' is not a Python package", entry),
                          "leave it out: a framework's CUDA build brings its own CUDA and cuDNN");
    } else {
        AUTO(freep) char *range = pip_limits(limits);
        AUTO(freep) char *written = xstrndup(entry, strlen(name));
        buf_addf(&wants->lines, "%s%.*s%s\n", wheel && *wheel ? wheel : written,
                 (int)(limits - extras), extras, range);
    }
    return NULL;
}

static void take_package(const char *spec, struct wants *wants, struct strv *refused)
{
    const char *channel_end = strstr(spec, "::"), *entry = channel_end ? channel_end + 2 : spec;
    AUTO(freep) char *name = package_name(entry);
    AUTO(freep) char *range = pip_limits(entry + strlen(name));
    const char *wheel = wheel_for(name);
    if (streq(name, "python"))
        take_python(entry + strlen(name), wants);
    else if (!wheel)
        strv_add_owned(refused, xstrndup(entry, strlen(name)));
    else if (*wheel)
        buf_addf(&wants->lines, "%s%s\n", wheel, range);
}

static struct error *take_pip_part(const struct node *entry, struct wants *wants)
{
    const struct node *list = node_get(entry, "pip");
    if (!node_entry(entry, "pip"))
        return error_hint(node_error(entry, "this is neither a package nor 'pip:'"),
                          "write each dependency as '- numpy=1.26'");
    for (size_t i = 0; i < node_count(list); i++) {
        const struct node *line = node_item(list, i);
        if (!line->text)
            return error_hint(node_error(line, "this is not a requirement"), "put it in quotes");
        buf_addf(&wants->lines, "%s\n", line->text);
    }
    return NULL;
}

struct error *conda_take_file(const char *path, struct wants *wants)
{
    AUTO(tree_release) struct tree tree = {0};
    AUTO(strv_release) struct strv refused = {0};
    struct node *documents = NULL;
    TRY(parse_yaml_file(&tree, path, &documents));
    const struct node *list =
        node_count(documents) ? node_get(node_item(documents, 0), "dependencies") : NULL;
    for (size_t i = 0; i < node_count(list); i++) {
        const struct node *entry = node_item(list, i);
        if (entry->text)
            take_package(entry->text, wants, &refused);
        else if (entry->kind != NODE_NULL)
            TRY(take_pip_part(entry, wants));
    }
    if (!refused.len)
        return NULL;
    AUTO(freep) char *names = strv_join(&refused, ", ");
    return error_hint(error_new(ERR_USAGE, "%s names conda packages that gpurig cannot install: %s",
                                path_name(path), names),
                      "move those that pip has to its '- pip:' list and install the rest in the "
                      "job's 'setup', or name the job's packages in 'stack'");
}
