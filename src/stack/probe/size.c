#include "stack/probe/size.h"

#include <unistd.h>

double size_cpus(void)
{
    return (double)sysconf(_SC_NPROCESSORS_ONLN);
}

double size_memory_gb(void)
{
    return (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / (1 << 30);
}
