#include "stack/probe/elf.h"

#include <gelf.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/strv.h"
#include "base/text.h"

/* Real files stay far below these; they bound the work that a hostile one can cause. */
enum { MAX_SEGMENTS = 256, MAX_NEEDED = 1024, MAX_VERSIONS = 4096 };

struct segments {
    GElf_Phdr items[MAX_SEGMENTS];
    size_t len;
};

/* The bytes from a loaded address to the end of its segment. */
static struct cursor at_address(const struct elf_file *file, const struct segments *segments,
                                uint64_t address)
{
    for (const GElf_Phdr *it = segments->items; it < segments->items + segments->len; it++)
        if (it->p_type == PT_LOAD && address >= it->p_vaddr && address - it->p_vaddr < it->p_filesz)
            return cursor_part(cursor_part(file->bytes, it->p_offset, it->p_filesz),
                               address - it->p_vaddr, it->p_filesz - (address - it->p_vaddr));
    return (struct cursor){.failed = true};
}

const char *elf_file_string(const struct elf_file *file, uint64_t offset)
{
    struct cursor at = cursor_from(file->strings, offset);
    return at.failed ? NULL : cursor_string(&at);
}

static void read_defined(struct elf_file *file, struct cursor table)
{
    for (size_t i = 0; i < MAX_VERSIONS; i++) {
        Elf64_Verdef entry;
        Elf64_Verdaux first;
        if (!cursor_peek(table, 0, &entry, sizeof entry) ||
            !cursor_peek(table, entry.vd_aux, &first, sizeof first))
            return;
        const char *name = elf_file_string(file, first.vda_name);
        if (name)
            VEC_PUSH(&file->defined, (struct elf_version){.name = name, .index = entry.vd_ndx});
        if (!entry.vd_next)
            return;
        table = cursor_from(table, entry.vd_next);
    }
}

static void read_required_of(struct elf_file *file, const char *provider, struct cursor list,
                             size_t *budget)
{
    Elf64_Vernaux entry;
    for (; *budget && cursor_peek(list, 0, &entry, sizeof entry); --*budget) {
        struct elf_version version = {.name = elf_file_string(file, entry.vna_name),
                                      .file = provider,
                                      .index = entry.vna_other,
                                      .weak = entry.vna_flags & VER_FLG_WEAK};
        if (version.name && provider)
            VEC_PUSH(&file->required, version);
        if (!entry.vna_next)
            return;
        list = cursor_from(list, entry.vna_next);
    }
}

static void read_required(struct elf_file *file, struct cursor table)
{
    size_t budget = MAX_VERSIONS;
    Elf64_Verneed entry;
    for (size_t i = 0; i < MAX_NEEDED && cursor_peek(table, 0, &entry, sizeof entry); i++) {
        read_required_of(file, elf_file_string(file, entry.vn_file),
                         cursor_from(table, entry.vn_aux), &budget);
        if (!entry.vn_next)
            return;
        table = cursor_from(table, entry.vn_next);
    }
}

static bool next_entry(struct cursor *table, Elf64_Dyn *entry)
{
    return cursor_peek(*table, 0, entry, sizeof *entry) && cursor_take(table, sizeof *entry) &&
           entry->d_tag != DT_NULL;
}

static void read_entry(struct elf_file *file, const struct segments *segments, Elf64_Dyn entry)
{
    uint64_t value = entry.d_un.d_val;
    switch (entry.d_tag) {
    case DT_NEEDED:
        if (file->needed.len < MAX_NEEDED && elf_file_string(file, value))
            VEC_PUSH(&file->needed, elf_file_string(file, value));
        break;
    case DT_SONAME:
        file->soname = elf_file_string(file, value);
        break;
    case DT_RPATH:
        file->rpath = elf_file_string(file, value);
        break;
    case DT_RUNPATH:
        file->runpath = elf_file_string(file, value);
        break;
    case DT_FLAGS_1:
        file->no_default_dirs = value & DF_1_NODEFLIB;
        break;
    case DT_SYMTAB:
        file->symbols = at_address(file, segments, value);
        break;
    case DT_VERSYM:
        file->symbol_versions = at_address(file, segments, value);
        break;
    case DT_GNU_HASH:
        file->gnu_hash = at_address(file, segments, value);
        break;
    case DT_HASH:
        file->old_hash = at_address(file, segments, value);
        break;
    }
}

static void read_dynamic(struct elf_file *file, const struct segments *segments, uint64_t address)
{
    struct cursor table = at_address(file, segments, address), defined = {0}, required = {0};
    Elf64_Dyn entry;
    for (struct cursor at = table; next_entry(&at, &entry);) {
        if (entry.d_tag == DT_STRTAB)
            file->strings = at_address(file, segments, entry.d_un.d_ptr);
        else if (entry.d_tag == DT_VERDEF)
            defined = at_address(file, segments, entry.d_un.d_ptr);
        else if (entry.d_tag == DT_VERNEED)
            required = at_address(file, segments, entry.d_un.d_ptr);
    }
    while (next_entry(&table, &entry))
        read_entry(file, segments, entry);
    read_defined(file, defined);
    read_required(file, required);
    if (file->runpath)
        file->rpath = NULL;
}

static struct error *read_segments(struct elf_file *file, const GElf_Ehdr *header)
{
    struct segments segments = {.len = header->e_phnum};
    if (segments.len > MAX_SEGMENTS || (header->e_type != ET_DYN && header->e_type != ET_EXEC))
        return error_new(ERR_CORRUPT, "it is not a library");

    /* On x86-64, a file that does not speak of its stack gets an executable one. */
    file->executable_stack = file->machine == EM_X86_64;
    const GElf_Phdr *dynamic = NULL;
    for (size_t i = 0; i < segments.len; i++) {
        const GElf_Phdr *it = gelf_getphdr(file->elf, (int)i, &segments.items[i]);
        if (!it ||
            (it->p_type == PT_LOAD && cursor_part(file->bytes, it->p_offset, it->p_filesz).failed))
            return error_new(ERR_CORRUPT, "it is cut short");
        if (it->p_type == PT_DYNAMIC)
            dynamic = it;
        if (it->p_type == PT_INTERP) {
            struct cursor name = cursor_part(file->bytes, it->p_offset, it->p_filesz);
            file->interpreter = cursor_string(&name);
        }
        if (it->p_type == PT_GNU_STACK)
            file->executable_stack = it->p_flags & PF_X;
    }
    if (dynamic)
        read_dynamic(file, &segments, dynamic->p_vaddr);
    return NULL;
}

struct error *elf_file_parse(const void *data, size_t len, struct elf_file **out)
{
    const unsigned char *ident = data;
    if (len < sizeof(Elf64_Ehdr) || memcmp(ident, ELFMAG, SELFMAG) != 0)
        return error_new(ERR_CORRUPT, "it is %s", len ? "not an ELF file" : "empty");

    AUTO(elf_file_freep) struct elf_file *file = xcalloc(1, sizeof *file);
    file->bytes = cursor_over(data, len);
    if (ident[EI_CLASS] == ELFCLASS64 && ident[EI_DATA] == ELFDATA2LSB) {
        GElf_Ehdr header;
        elf_version(EV_CURRENT);
        file->elf = elf_memory((char *)data, len);
        if (!gelf_getehdr(file->elf, &header))
            return error_new(ERR_CORRUPT, "its ELF header is damaged");
        file->machine = header.e_machine;
        TRY(read_segments(file, &header));
    }
    *out = TAKE(file);
    return NULL;
}

struct error *elf_file_open(int fd, struct elf_file **out)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return error_errno("cannot examine it");
    size_t len = (size_t)info.st_size;
    if (!len)
        return elf_file_parse("", 0, out);
    void *data = mmap(NULL, len, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return error_errno("cannot map it");
    struct error *err = elf_file_parse(data, len, out);
    if (err)
        munmap(data, len);
    else
        (*out)->mapped = true;
    return err;
}

void elf_file_free(struct elf_file *file)
{
    if (!file)
        return;
    elf_end(file->elf);
    if (file->mapped)
        munmap((void *)file->bytes.at, file->bytes.left);
    free(file->needed.items);
    free(file->defined.items);
    free(file->required.items);
    free(file);
}

static bool section_header(const struct elf_file *file, const GElf_Ehdr *header, size_t index,
                           Elf64_Shdr *out)
{
    return cursor_peek(cursor_from(file->bytes, header->e_shoff), index * sizeof *out, out,
                       sizeof *out);
}

struct elf_span elf_file_section(const struct elf_file *file, const char *name)
{
    GElf_Ehdr header;
    Elf64_Shdr names, section;
    if (!gelf_getehdr(file->elf, &header) ||
        !section_header(file, &header, header.e_shstrndx, &names))
        return (struct elf_span){0};
    struct cursor table = cursor_part(file->bytes, names.sh_offset, names.sh_size);
    for (size_t i = 0; i < header.e_shnum && section_header(file, &header, i, &section); i++) {
        struct cursor its = cursor_part(table, section.sh_name, strlen(name) + 1);
        if (!its.failed && memcmp(its.at, name, its.left) == 0 && section.sh_type != SHT_NOBITS &&
            !cursor_part(file->bytes, section.sh_offset, section.sh_size).failed)
            return (struct elf_span){section.sh_offset, section.sh_size};
    }
    return (struct elf_span){0};
}

struct cursor elf_file_find_text(const struct elf_file *file, const char *text)
{
    for (const char *const *name = WORDS(".rodata", ".data"); *name; name++) {
        struct elf_span span = elf_file_section(file, *name);
        struct cursor all = cursor_part(file->bytes, span.offset, span.size);
        const unsigned char *found = memmem(all.at, all.left, text, strlen(text));
        if (found)
            return cursor_from(all, (uint64_t)(found - all.at));
    }
    return (struct cursor){.failed = true};
}

bool elf_file_has_version(const struct elf_file *file, const char *version)
{
    VEC_EACH (it, &file->defined)
        if (streq(it->name, version))
            return true;
    return file->defined.len == 0;
}
