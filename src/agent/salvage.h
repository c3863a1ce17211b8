/* Saves what an attempt left in its working folder, after a crash or once a full disk has room. */
#pragma once

#include "base/error.h"

/* Does nothing while an agent is at work, or if there is nothing to save. */
MUST_USE struct error *salvage(const char *id);
