#include "known/cuda.h"

#include "known/table.h"
#include "known/version.h"

extern const struct known_table cuda_table;

bool known_cuda_at(size_t index, struct known_cuda *out)
{
    if (index >= cuda_table.rows)
        return false;
    struct known_row row = {&cuda_table, index};
    *out = (struct known_cuda){
        .version = known_text(row, "version"),
        .driver_floor = known_text(row, "driver_floor"),
        .driver_paired = known_text(row, "driver_paired"),
        .min_capability = capability_parse(known_text(row, "min_capability")),
        .max_capability = capability_parse(known_text(row, "max_capability")),
        .newest_gcc = known_int(row, "newest_gcc"),
        .ptx = known_text_or_null(row, "ptx"),
    };
    return true;
}

bool known_cuda(const char *version, struct known_cuda *out)
{
    KNOWN_EACH (row, &cuda_table)
        if (version_in_series(version, known_text(row, "version")))
            return known_cuda_at(row.index, out);
    return false;
}

bool known_cuda_of_driver(const char *driver, struct known_cuda *out)
{
    bool found = false;
    KNOWN_EACH (row, &cuda_table)
        if (version_part(driver, 0) >= known_int(row, "driver_paired"))
            found = known_cuda_at(row.index, out);
    return found;
}

static bool compiles_for(struct known_row row, int capability)
{
    return capability >= capability_parse(known_text(row, "min_capability")) &&
           capability <= capability_parse(known_text(row, "max_capability"));
}

bool known_cuda_oldest_for(int capability, struct known_cuda *out)
{
    KNOWN_EACH (row, &cuda_table)
        if (compiles_for(row, capability))
            return known_cuda_at(row.index, out);
    return false;
}

bool known_cuda_newest_for(int capability, struct known_cuda *out)
{
    bool found = false;
    KNOWN_EACH (row, &cuda_table)
        if (compiles_for(row, capability))
            found = known_cuda_at(row.index, out);
    return found;
}
