#include "stack/setup/conda.h"

#include <ctype.h>
#include <fnmatch.h>
#include <yaml.h>

#include "base/text.h"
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

static const char *scalar(const yaml_node_t *node)
{
    return node && node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static yaml_node_t *member(yaml_document_t *document, const yaml_node_t *node, const char *key)
{
    if (!node || node->type != YAML_MAPPING_NODE)
        return NULL;
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++)
        if (streq(scalar(yaml_document_get_node(document, pair->key)), key))
            return yaml_document_get_node(document, pair->value);
    return NULL;
}

static yaml_node_t *item(yaml_document_t *document, const yaml_node_t *node, ptrdiff_t index)
{
    if (!node || node->type != YAML_SEQUENCE_NODE ||
        index >= node->data.sequence.items.top - node->data.sequence.items.start)
        return NULL;
    return yaml_document_get_node(document, node->data.sequence.items.start[index]);
}

static struct error *take_pip_part(const char *name, yaml_document_t *document,
                                   const yaml_node_t *entry, struct wants *wants)
{
    const yaml_node_t *list = member(document, entry, "pip");
    if (!list)
        return error_hint(error_new(ERR_USAGE, "%s:%zu: this is neither a package nor 'pip:'", name,
                                    entry->start_mark.line + 1),
                          "write each dependency as '- numpy=1.26'");
    for (ptrdiff_t i = 0; scalar(item(document, list, i)); i++)
        buf_addf(&wants->lines, "%s\n", scalar(item(document, list, i)));
    return NULL;
}

static struct error *take_document(const char *name, yaml_document_t *document, struct wants *wants)
{
    AUTO(strv_release) struct strv refused = {0};
    yaml_node_t *list = member(document, yaml_document_get_root_node(document), "dependencies");
    for (ptrdiff_t i = 0; item(document, list, i); i++) {
        const yaml_node_t *entry = item(document, list, i);
        if (scalar(entry))
            take_package(scalar(entry), wants, &refused);
        else
            TRY(take_pip_part(name, document, entry, wants));
    }
    if (!refused.len)
        return NULL;
    AUTO(freep) char *names = strv_join(&refused, ", ");
    return error_hint(
        error_new(ERR_USAGE, "%s names conda packages that gpurig cannot install: %s", name, names),
        "move those that pip has to its '- pip:' list and install the rest in the "
        "job's 'setup', or name the job's packages in 'stack'");
}

struct error *conda_take_file(const char *name, const char *text, struct wants *wants)
{
    AUTO(yaml_parser_delete) yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    yaml_document_t document;
    if (!yaml_parser_load(&parser, &document))
        return error_hint(error_new(ERR_USAGE, "%s:%zu: %s", name, parser.problem_mark.line + 1,
                                    parser.problem ? parser.problem : "this is not YAML"),
                          "correct the file, or name the job's packages in 'stack'");
    struct error *err = take_document(name, &document, wants);
    yaml_document_delete(&document);
    return err;
}
