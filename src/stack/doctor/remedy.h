/* Fixes in the words of the machine's own distribution. */
#pragma once

#include "stack/doctor/rule.h"

/* A command whose words are quoted for the shell. */
void fix_command(struct finding *finding, const char *const argv[]);

/* Installs packages, named between spaces, with the distribution's tool. */
void fix_install(struct finding *finding, const struct facts *facts, const char *packages);

/* Installs the driver branch and module flavour that suit the machine's GPUs, and reboots. */
void fix_install_driver(struct finding *finding, const struct facts *facts);

void fix_install_headers(struct finding *finding, const struct facts *facts);

/* Builds the module for the running kernel, and loads it. */
void fix_build_module(struct finding *finding, const struct facts *facts);

/* Rebuilds the initial RAM disk, and reboots. */
void fix_initramfs(struct finding *finding, const struct facts *facts);
