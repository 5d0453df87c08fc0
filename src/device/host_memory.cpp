#include "device/host_memory.h"

#include <malloc.h>

#include <climits>

namespace diptych {

void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
}

}  // namespace diptych
