/* What is in a virtual environment, and copies of one. */
#pragma once

#include "base/error.h"
#include "base/strv.h"
#include "stack/solve/packages.h"

/* The path of its site-packages. */
MUST_USE struct error *venv_site(const char *venv, char **out);

/* A package that was installed from a file or folder of this machine. */
struct local_package {
    char *name, *path;
    bool folder, editable;
};

struct installed {
    struct packages packages;
    struct {
        VEC(struct local_package);
    } local;
};

MUST_USE struct error *venv_installed(const char *venv, struct installed *out);
void installed_release(struct installed *installed);

/*
 * Copies a relocatable environment to a path that does not exist yet. What people edit, which is
 * sources and settings, is really copied. The rest is hard-linked where it can be: installers
 * replace such files, and never write into them.
 */
MUST_USE struct error *venv_copy(const char *from, const char *to);
