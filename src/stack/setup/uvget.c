#include "stack/setup/uvget.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/dirs.h"
#include "base/file.h"
#include "base/http.h"
#include "base/proc.h"
#include "base/text.h"
#include "known/table.h"
#include "known/version.h"

extern const struct known_table uv_table;

/* The first that chooses among torch's indexes. */
#define OLDEST_UV "0.7"

enum { ARCHIVE_LIMIT = 200 << 20 };

static bool is_usable(const char *program, const struct strv *env)
{
    struct proc proc = {.argv = WORDS(program, "--version"), .env = strv_argv(env), .dir = "/"};
    AUTO(proc_result_release) struct proc_result result = {0};
    return !error_failed(proc_run(&proc, &result)) &&
           version_at_least(skip_prefix(buf_str(&result.out), "uv "), OLDEST_UV);
}

/* A failure is the program's last line. */
static struct error *run_python(const char *const argv[], const struct strv *env)
{
    struct proc proc = {.argv = argv, .env = strv_argv(env), .dir = "/", .merge_output = true};
    AUTO(proc_result_release) struct proc_result result = {0};
    TRY(proc_run(&proc, &result));
    buf_trim(&result.out);
    const char *output = buf_str(&result.out), *last = strrchr(output, '\n');
    if (!result.status)
        return NULL;
    return error_new(strstr(output, "No space left") ? ERR_NO_SPACE : ERR_FAILED, "%s",
                     last ? last + 1 : output);
}

/* --target touches no system folder, so a Python that is "externally managed" allows it. */
static struct error *get_with_pip(const char *dir, const struct strv *job_env)
{
    AUTO(strv_wipe) struct strv env = {0};
    strv_add_all(&env, strv_argv(job_env));
    strv_set(&env, "PIP_USER", "0");
    strv_set(&env, "PIP_REQUIRE_VIRTUALENV", "0");

    AUTO(freep) char *python = xstrdup("python3");
    if (error_failed(run_python(WORDS(python, "-m", "pip", "--version"), &env))) {
        AUTO(freep) char *venv = path_join(dir, "venv");
        if (error_failed(run_python(WORDS(python, "-m", "venv", venv), &env)))
            return error_new(ERR_FAILED, "this machine has no pip");
        replace_string(&python, path_join(venv, "bin/python"));
    }
    const char *requirement = "uv>=" OLDEST_UV;
    return run_python(WORDS(python, "-m", "pip", "install", "--disable-pip-version-check",
                            "--no-input", "--no-cache-dir", "--retries=2",
                            "--only-binary=:all:", "--target", dir, requirement),
                      &env);
}

static struct error *check_sum(const struct buf *archive, const char *expected)
{
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned len = 0;
    AUTO(buf_release) struct buf text = {0};
    EVP_Digest(buf_str(archive), archive->len, sum, &len, EVP_sha256(), NULL);
    for (unsigned i = 0; i < len; i++)
        buf_addf(&text, "%02x", sum[i]);
    if (streq(text.data, expected))
        return NULL;
    return error_new(ERR_CORRUPT, "its SHA-256 is %s, not %s", buf_str(&text), expected);
}

static void archive_freep(struct archive **reader)
{
    archive_read_free(*reader);
}

static struct error *unpack_uv(const struct buf *archive, const char *path)
{
    AUTO(archive_freep) struct archive *reader = archive_read_new();
    archive_read_support_filter_gzip(reader);
    archive_read_support_format_tar(reader);
    archive_read_open_memory(reader, buf_str(archive), archive->len);
    for (struct archive_entry *entry; archive_read_next_header(reader, &entry) == ARCHIVE_OK;) {
        const char *name = archive_entry_pathname(entry);
        if (!name || !streq(path_name(name), "uv"))
            continue;
        AUTO(closep) int fd = -1;
        TRY(file_open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755, &fd));
        if (archive_read_data_into_fd(reader, fd) != ARCHIVE_OK)
            return error_errno("cannot write '%s'", path);
        return NULL;
    }
    return error_new(ERR_CORRUPT, "it holds no uv");
}

struct error *uv_get_release(const char *url, const char *sha256, const char *dir,
                             const struct notes *notes)
{
    AUTO(freep) char *path = path_join(dir, "release.tar.gz");
    AUTO(freep) char *bin = path_join(dir, "bin");
    AUTO(freep) char *program = path_join(bin, "uv");
    AUTO(freep) char *shown = http_shown_url(url);
    AUTO(buf_release) struct buf archive = {0};
    TRY(dir_make(bin, 0777));
    TRY(http_download(url, path, notes));
    TRY(file_read(path, ARCHIVE_LIMIT, &archive));
    unlink(path);
    TRY(error_wrap(check_sum(&archive, sha256), "%s is not the release that gpurig knows", shown));
    return error_wrap(unpack_uv(&archive, program), "cannot unpack %s", shown);
}

/* Mirrors are named as for uv's own installer. */
static char *release_url(struct known_row row, const struct strv *env)
{
    const char *folder = strv_get(env, "UV_DOWNLOAD_URL");
    const char *host = strv_get(env, "UV_INSTALLER_GITHUB_BASE_URL");
    if (folder && *folder)
        return xasprintf("%s/%s", folder, known_text(row, "file"));
    return xasprintf("%s/astral-sh/uv/releases/download/%s/%s",
                     host && *host ? host : "https://github.com", known_text(row, "version"),
                     known_text(row, "file"));
}

static struct error *get_from_makers(const char *dir, const struct strv *env,
                                     const struct notes *notes)
{
    struct utsname system = {0};
    uname(&system);
    KNOWN_EACH (row, &uv_table) {
        if (streq(known_text(row, "system"), system.sysname) &&
            streq(known_text(row, "machine"), system.machine)) {
            AUTO(freep) char *url = release_url(row, env);
            return uv_get_release(url, known_text(row, "sha256"), dir, notes);
        }
    }
    return error_new(ERR_FAILED, "no release is known for %s on %s", system.sysname,
                     system.machine);
}

static struct error *fetch_into(const char *dir, const struct strv *env, const struct notes *notes)
{
    AUTO(error_freep) struct error *by_pip = get_with_pip(dir, env);
    if (!by_pip || error_is(by_pip, ERR_NO_SPACE))
        return TAKE(by_pip);
    AUTO(freep) char *reason = error_text(by_pip);
    return error_wrap(get_from_makers(dir, env, notes), "pip did not get it (%s)", reason);
}

static struct error *move_synced(const char *from, const char *to)
{
    AUTO(closep) int fd = -1;
    TRY(file_open(from, O_RDONLY, 0, &fd));
    return fsync(fd) == 0 && rename(from, to) == 0 ? NULL : error_errno("cannot write '%s'", to);
}

static struct error *install(const char *program, const struct strv *env, const struct notes *notes)
{
    AUTO(freep) char *home = path_parent(program);
    AUTO(freep) char *lock_path = path_join(home, "lock");
    AUTO(closep) int lock = -1;
    TRY(dir_make(home, 0777));
    TRY(file_lock(lock_path, true, &lock));
    if (is_usable(program, env))
        return NULL;

    note(notes, NOTE_INFO, "stack", "installing uv into %s", home);
    AUTO(freep) char *scratch = path_join(home, "scratch");
    /* A name of its own, as a killed gpurig's pip may still be writing. */
    AUTO(freep) char *dir = xasprintf("%s/%d", scratch, (int)getpid());
    AUTO(freep) char *fetched = path_join(dir, "bin/uv");
    error_free(path_remove(scratch));
    struct error *err = fetch_into(dir, env, notes);
    if (!err && !is_usable(fetched, env))
        err = error_new(ERR_FAILED, "the uv that was fetched does not run here");
    if (!err)
        err = move_synced(fetched, program);
    error_free(path_remove(scratch));
    return err;
}

struct error *uv_get(const struct strv *env, const struct notes *notes, char **out)
{
    AUTO(freep) char *program = proc_find("uv");
    if (!program || !is_usable(program, env)) {
        replace_string(&program, dirs_cache("python/uv/uv"));
        TRY(error_hint(error_wrap(install(program, env, notes), "cannot install uv"),
                       "put uv " OLDEST_UV " or later on this machine's PATH"));
    }
    *out = TAKE(program);
    return NULL;
}
