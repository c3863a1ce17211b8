/* Linked only into the static executable, in place of the glibc functions that would load the
 * host's shared libraries, which need not match the glibc linked in. Those that simply fail lie on
 * paths that gpurig never takes: curl resolves names with c-ares, and neither SQLite nor OpenSSL
 * is asked for a plug-in. meson.build lists the names for the linker's --wrap. */
#include <dlfcn.h>
#include <errno.h>
#include <langinfo.h>
#include <netdb.h>
#include <pwd.h>
#include <stdio.h>

#include "base/mem.h"

/* The linker dictates these names, and glibc the types. */
/* NOLINTBEGIN(bugprone-reserved-identifier,readability-non-const-parameter) */
__typeof__(dlopen) __wrap_dlopen;
__typeof__(getaddrinfo) __wrap_getaddrinfo;
__typeof__(gethostbyname) __wrap_gethostbyname;
__typeof__(getpwuid) __wrap_getpwuid;
__typeof__(getservbyname) __wrap_getservbyname;
__typeof__(getservbyport_r) __wrap_getservbyport_r;
__typeof__(nl_langinfo) __wrap_nl_langinfo, __real_nl_langinfo;

void *__wrap_dlopen(UNUSED const char *path, UNUSED int flags)
{
    return NULL;
}

int __wrap_getaddrinfo(UNUSED const char *host, UNUSED const char *service,
                       UNUSED const struct addrinfo *hints, UNUSED struct addrinfo **out)
{
    return EAI_FAIL;
}

struct hostent *__wrap_gethostbyname(UNUSED const char *host)
{
    h_errno = NO_RECOVERY;
    return NULL;
}

/* Knows only the users of /etc/passwd, so callers must do without the name of one from LDAP. */
struct passwd *__wrap_getpwuid(uid_t uid)
{
    FILE *users = fopen("/etc/passwd", "re");
    if (!users)
        return NULL;
    struct passwd *user = fgetpwent(users);
    while (user && user->pw_uid != uid)
        user = fgetpwent(users);
    fclose(users);
    return user;
}

struct servent *__wrap_getservbyname(UNUSED const char *name, UNUSED const char *protocol)
{
    return NULL;
}

int __wrap_getservbyport_r(UNUSED int port, UNUSED const char *protocol,
                           UNUSED struct servent *entry, UNUSED char *scratch, UNUSED size_t size,
                           struct servent **out)
{
    *out = NULL;
    return ENOENT;
}

/* File names are UTF-8 whether or not the host has locale files to say so. */
char *__wrap_nl_langinfo(nl_item item)
{
    static char utf8[] = "UTF-8";
    return item == CODESET ? utf8 : __real_nl_langinfo(item);
}
/* NOLINTEND(bugprone-reserved-identifier,readability-non-const-parameter) */
