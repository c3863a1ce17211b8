/* From a library's name to a file, in the order that ld.so(8) gives. */
#include <ctype.h>

#include "base/file.h"
#include "base/text.h"
#include "stack/probe/loader.h"

/* Bazel writes search paths with thousands of parts, most of them alike. */
enum { MAX_DISTINCT_DIRS = 1024 };

const char *via_name(enum via via)
{
    static const char *const names[] = {
        [VIA_PATH] = "its full path", [VIA_PRELOAD] = "a preload",
        [VIA_RPATH] = "RPATH",        [VIA_LIBRARY_PATH] = "LD_LIBRARY_PATH",
        [VIA_RUNPATH] = "RUNPATH",    [VIA_CACHE] = "ld.so.cache",
        [VIA_CONF] = "ld.so.conf",    [VIA_DEFAULT] = "the default folders",
    };
    return names[via];
}

/* What follows $NAME or ${NAME} at the start of `text`, or NULL. */
static const char *skip_token(const char *text, const char *name)
{
    if (text[0] != '$')
        return NULL;
    bool braced = text[1] == '{';
    const char *rest = skip_prefix(text + 1 + braced, name);
    if (!rest || braced)
        return rest && *rest == '}' ? rest + 1 : NULL;
    return isalnum((unsigned char)*rest) || *rest == '_' ? NULL : rest;
}

/* An empty or relative path counts from the current folder. */
static char *expand(const struct loader_host *host, const char *text, const char *file)
{
    AUTO(freep) char *origin = path_parent(file ? file : "");
    const char *tokens[][2] = {
        {"ORIGIN", origin}, {"LIB", host->lib}, {"PLATFORM", host->platform}};
    AUTO(buf_release) struct buf out = {0};
    while (*text) {
        const char *rest = NULL;
        for (size_t i = 0; i < ARRAY_LEN(tokens) && !rest; i++)
            if ((rest = skip_token(text, tokens[i][0])))
                buf_adds(&out, tokens[i][1]);
        if (!rest)
            buf_addc(&out, *text);
        text = rest ? rest : text + 1;
    }
    return path_join(host->facts->cwd, buf_str(&out));
}

void loader_expand_path(const struct loader_host *host, const char *path, const char *separators,
                        const char *file, struct strv *out)
{
    AUTO(strv_release) struct strv seen = {0};
    for (bool more = path && *path; more && seen.len < MAX_DISTINCT_DIRS;) {
        size_t len = strcspn(path, separators);
        AUTO(freep) char *part = xstrndup(path, len);
        more = path[len] != '\0';
        path += len + more;
        if (strv_has(&seen, part))
            continue;
        AUTO(freep) char *dir = expand(host, part, file);
        if (root_is_dir(&host->facts->root, dir))
            strv_add_owned(out, TAKE(dir));
        strv_add_owned(&seen, TAKE(part));
    }
}

struct search {
    const struct loader_host *host;
    const char *name;
    struct candidate *out;
};

/* The loader passes over a file for another kind of machine, but stops at a damaged one. */
static bool try_file(const struct search *search, const char *path, enum via via)
{
    AUTO(closep) int fd = root_open(&search->host->facts->root, path);
    struct candidate found = {.via = via};
    if (fd < 0 || fstat(fd, &found.info) != 0)
        return false;
    found.damage = elf_file_open(fd, &found.elf);
    if (found.elf && found.elf->machine != search->host->machine) {
        elf_file_free(found.elf);
        return false;
    }
    found.path = xstrdup(path);
    *search->out = found;
    return true;
}

static bool try_dir(const struct search *search, const char *dir, enum via via)
{
    AUTO(freep) char *variants = path_join(dir, "glibc-hwcaps");
    if (search->host->hwcaps.len && root_is_dir(&search->host->facts->root, variants)) {
        VEC_EACH (level, &search->host->hwcaps) {
            AUTO(freep) char *variant = xasprintf("%s/%s/%s", variants, *level, search->name);
            if (try_file(search, variant, via))
                return true;
        }
    }
    VEC_EACH (subdir, &search->host->old_subdirs) {
        AUTO(freep) char *variant = xasprintf("%s/%s/%s", dir, *subdir, search->name);
        if (try_file(search, variant, via))
            return true;
    }
    AUTO(freep) char *path = path_join(dir, search->name);
    return try_file(search, path, via);
}

static bool try_dirs(const struct search *search, const struct strv *dirs, enum via via)
{
    VEC_EACH (dir, dirs)
        if (try_dir(search, *dir, via))
            return true;
    return false;
}

static bool try_own_dirs(const struct search *search, const struct loaded *guide, enum via via)
{
    if (!guide || !(via == VIA_RPATH ? guide->elf->rpath : guide->elf->runpath) ||
        !try_dirs(search, &guide->own_dirs, via))
        return false;
    search->out->guide = guide;
    return true;
}

/* An RPATH serves everything that its file brings in; the program's serves all. */
static bool try_rpaths(const struct search *search, const struct loaded *caller,
                       const struct loaded *program)
{
    if (caller && caller->elf->runpath)
        return false;
    for (const struct loaded *it = caller; it; it = it->parent)
        if (try_own_dirs(search, it, VIA_RPATH))
            return true;
    return try_own_dirs(search, program, VIA_RPATH);
}

static const char *cached_path(const struct search *search)
{
    const struct loader_host *host = search->host;
    for (size_t i = 0; i <= host->hwcaps.len; i++) {
        const char *level = i < host->hwcaps.len ? host->hwcaps.items[i] : NULL;
        VEC_EACH (it, &host->cache)
            if (it->machine == host->machine && streq(it->hwcaps, level) &&
                streq(it->name, search->name))
                return it->path;
    }
    return NULL;
}

static bool try_cache(const struct search *search, bool default_dirs_too)
{
    if (!search->host->has_cache)
        return try_dirs(search, &search->host->configured_dirs, VIA_CONF);
    const char *path = cached_path(search);
    if (!path)
        return false;
    VEC_EACH (dir, &search->host->default_dirs)
        if (!default_dirs_too && path_inside(path, *dir))
            return false;
    return try_file(search, path, VIA_CACHE);
}

bool loader_search(const struct loader *loader, const struct loaded *caller, const char *name,
                   struct candidate *out)
{
    struct search search = {.host = loader->host, .name = name, .out = out};
    if (!caller)
        caller = loader->program;
    if (strchr(name, '/')) {
        AUTO(freep) char *path = expand(loader->host, name, caller ? caller->path : NULL);
        return try_file(&search, path, VIA_PATH);
    }
    bool defaults = !caller || !caller->elf->no_default_dirs;
    return try_rpaths(&search, caller, loader->program) ||
           try_dirs(&search, &loader->library_path, VIA_LIBRARY_PATH) ||
           try_own_dirs(&search, caller, VIA_RUNPATH) || try_cache(&search, defaults) ||
           (defaults && try_dirs(&search, &loader->host->default_dirs, VIA_DEFAULT));
}

void candidate_release(struct candidate *candidate)
{
    free(candidate->path);
    elf_file_free(candidate->elf);
    error_free(candidate->damage);
    *candidate = (struct candidate){0};
}
