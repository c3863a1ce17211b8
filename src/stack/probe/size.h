/* How large this machine is. */
#pragma once

double size_cpus(void);

/* In powers of 1024, as job files count it. */
double size_memory_gb(void);
