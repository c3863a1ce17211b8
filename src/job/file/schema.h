/* The job file's JSON Schema, for editors. It is made from the table that the reader checks with.
 */
#pragma once

#include "base/json.h"

json_t *job_schema(void);
