/* Has the machine take a job up again after a reboot: by a systemd user unit, or by cron. */
#pragma once

#include "base/error.h"

/* May be done again. Does nothing if GPURIG_AUTOSTART is 0. Fails if neither can be used. */
MUST_USE struct error *autostart_install(const char *id);
void autostart_remove(const char *id);
