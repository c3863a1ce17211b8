/* The doctor's part in a job: before it starts, and after it has failed. */
#pragma once

#include "agent/equip.h"

/*
 * Checks the stack and runs a kernel on the job's GPUs, if it has any. A failure is an error for a
 * job that asked for them, and a warning for one that did not.
 */
MUST_USE struct error *checkup_before(const struct equipment *equipment, const struct spec *spec,
                                      struct journal *journal);

/* Adds to *failure what the end of the attempt's log says of the cause. False if it says nothing.
 */
bool checkup_after(const struct equipment *equipment, struct journal *journal,
                   struct error **failure);
