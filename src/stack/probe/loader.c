#include "stack/probe/loader.h"

#include "base/text.h"

enum { MAX_OBJECTS = 2048, MAX_FAULTS = 512, MAX_SYMBOL_FAULTS = 16 /* for each file */ };

/* Copies the fault's strings. */
static void add_fault(struct loader *loader, struct load_fault fault, const char *name,
                      const char *path, const char *detail)
{
    if (loader->faults.len >= MAX_FAULTS)
        return;
    fault.name = xstrdup(name);
    fault.path = xstrdup(path);
    fault.detail = xstrdup(detail);
    VEC_PUSH(&loader->faults, fault);
}

/* A fault that concerns what `by` wants of the library `name`, which may be NULL or not loaded. */
static void blame(struct loader *loader, enum fault_kind kind, const struct loaded *by,
                  const char *name, const char *detail)
{
    const struct loaded *provider = name ? loader_lookup(loader, name) : NULL;
    struct load_fault fault = {.kind = kind, .by = by, .via = provider ? provider->via : VIA_PATH};
    add_fault(loader, fault, name, provider ? provider->path : NULL, detail);
}

const struct loaded *loader_lookup(const struct loader *loader, const char *name)
{
    VEC_EACH (it, &loader->objects)
        if (streq((*it)->elf->soname, name) || strv_has(&(*it)->names, name))
            return *it;
    return NULL;
}

static struct loaded *same_file(const struct loader *loader, const struct stat *info)
{
    VEC_EACH (it, &loader->objects)
        if ((*it)->info.st_dev == info->st_dev && (*it)->info.st_ino == info->st_ino)
            return *it;
    return NULL;
}

static struct loaded *adopt(struct loader *loader, struct candidate *found,
                            const struct loaded *parent)
{
    struct loaded *object = xmalloc(sizeof *object);
    *object = (struct loaded){.path = TAKE(found->path),
                              .via = found->via,
                              .guide = found->guide,
                              .parent = parent,
                              .elf = TAKE(found->elf),
                              .info = found->info};
    const char *own = object->elf->runpath ? object->elf->runpath : object->elf->rpath;
    loader_expand_path(loader->host, own, ":", object->path, &object->own_dirs);
    VEC_PUSH(&loader->objects, object);
    return object;
}

/* Brings in one file. Only one that DT_NEEDED names has a `parent`, whose RPATHs it inherits. */
static const struct loaded *map(struct loader *loader, const struct loaded *caller,
                                const struct loaded *parent, const char *name)
{
    const struct loaded *known = loader_lookup(loader, name);
    if (known || loader->objects.len >= MAX_OBJECTS)
        return known;

    AUTO(candidate_release) struct candidate found = {0};
    if (!loader_search(loader, caller, name, &found)) {
        blame(loader, FAULT_MISSING, caller, name, NULL);
        return NULL;
    }
    if (found.damage) {
        struct load_fault fault = {.kind = FAULT_DAMAGED, .via = found.via, .by = caller};
        add_fault(loader, fault, name, found.path, found.damage->message);
        return NULL;
    }
    struct loaded *object = same_file(loader, &found.info);
    if (!object)
        object = adopt(loader, &found, parent);
    strv_add(&object->names, name);
    return object;
}

/* Breadth first: the list grows while it is walked. */
static void map_needed(struct loader *loader, size_t first)
{
    for (size_t i = first; i < loader->objects.len; i++) {
        const struct loaded *object = loader->objects.items[i];
        VEC_EACH (name, &object->elf->needed)
            map(loader, object, object, *name);
    }
}

static void check_versions(struct loader *loader, const struct loaded *object)
{
    VEC_EACH (version, &object->elf->required) {
        const struct loaded *provider = loader_lookup(loader, version->file);
        if (provider && !version->weak && !elf_file_has_version(provider->elf, version->name))
            blame(loader, FAULT_VERSION, object, version->file, version->name);
    }
}

/* Neighbours in a symbol table tend to come from one file, so the search starts at *last. */
static bool is_defined(const struct loader *loader, const struct elf_import *import, size_t *last)
{
    for (size_t i = 0; i < loader->objects.len; i++) {
        size_t at = (*last + i) % loader->objects.len;
        if (elf_file_exports(loader->objects.items[at]->elf, import)) {
            *last = at;
            return true;
        }
    }
    return false;
}

/* Whether an import belongs to a library or version whose absence is a fault of its own. */
static bool is_accounted_for(const struct loader *loader, const struct elf_import *import)
{
    if (!import->version)
        return false;
    const struct loaded *provider = loader_lookup(loader, import->version->file);
    return !provider || !elf_file_has_version(provider->elf, import->version->name);
}

static void check_symbols(struct loader *loader, const struct loaded *object)
{
    struct elf_imports imports = {0};
    elf_file_imports(object->elf, &imports);
    size_t last = 0, limit = loader->faults.len + MAX_SYMBOL_FAULTS;
    VEC_EACH (it, &imports) {
        if ((loader->takes_for_granted && loader->takes_for_granted(it)) ||
            is_defined(loader, it, &last) || is_accounted_for(loader, it))
            continue;
        blame(loader, FAULT_SYMBOL, object, it->version ? it->version->file : NULL, it->name);
        if (loader->faults.len >= SMALLER(limit, (size_t)MAX_FAULTS))
            break;
    }
    free(imports.items);
}

static bool stack_is_refused(const struct loader *loader, const struct loaded *object)
{
    return object->elf->executable_stack && loader->host->refuses_executable_stack &&
           !(loader->program && loader->program->elf->executable_stack);
}

const struct loaded *loader_open(struct loader *loader, const struct loaded *caller,
                                 const char *name)
{
    size_t first = loader->objects.len;
    const struct loaded *opened = map(loader, caller, NULL, name);
    map_needed(loader, first);
    for (size_t i = first; i < loader->objects.len; i++) {
        const struct loaded *object = loader->objects.items[i];
        if (stack_is_refused(loader, object))
            blame(loader, FAULT_EXECUTABLE_STACK, object->parent, object->names.items[0], NULL);
        check_versions(loader, object);
    }
    for (size_t i = first; i < loader->objects.len; i++)
        check_symbols(loader, loader->objects.items[i]);
    return opened;
}

/* A preload that cannot be loaded is left out with a warning, and is no fault. */
static void preload(struct loader *loader, const char *list)
{
    AUTO(strv_release) struct strv names = {0};
    strv_split(&names, list ? list : "", " \t\n:");
    VEC_EACH (name, &names) {
        struct loader_mark before = loader_mark(loader);
        if (!map(loader, loader->program, loader->program, *name))
            loader_undo(loader, before);
        else if (loader->objects.len > before.objects)
            loader->objects.items[before.objects]->via = VIA_PRELOAD;
    }
}

void loader_start(struct loader *loader, const char *program)
{
    const struct facts *facts = loader->host->facts;
    /* A program's $ORIGIN, unlike a library's, is where its links lead. */
    AUTO(freep) char *real = program ? root_realpath(&facts->root, program) : NULL;
    loader_expand_path(loader->host, facts_env(facts, "LD_LIBRARY_PATH"), ":;", real,
                       &loader->library_path);
    if (real && !(loader->program = map(loader, NULL, NULL, real)))
        loader_undo(loader, (struct loader_mark){0});

    if (loader->program && loader->program->elf->interpreter)
        map(loader, NULL, NULL, loader->program->elf->interpreter);

    AUTO(freep) char *listed = root_text(&facts->root, "/etc/ld.so.preload");
    preload(loader, facts_env(facts, "LD_PRELOAD"));
    preload(loader, listed);
    map_needed(loader, 0);
    VEC_EACH (it, &loader->objects)
        check_versions(loader, *it);
}

struct loader_mark loader_mark(const struct loader *loader)
{
    return (struct loader_mark){loader->objects.len, loader->faults.len};
}

void loader_undo(struct loader *loader, struct loader_mark mark)
{
    while (loader->faults.len > mark.faults) {
        struct load_fault *fault = &loader->faults.items[--loader->faults.len];
        free(fault->name);
        free(fault->path);
        free(fault->detail);
    }
    while (loader->objects.len > mark.objects) {
        struct loaded *object = loader->objects.items[--loader->objects.len];
        free(object->path);
        strv_release(&object->names);
        strv_release(&object->own_dirs);
        elf_file_free(object->elf);
        free(object);
    }
}

void loader_release(struct loader *loader)
{
    loader_undo(loader, (struct loader_mark){0});
    free(loader->objects.items);
    free(loader->faults.items);
    strv_release(&loader->library_path);
}
