#pragma once

namespace diptych {

// Makes the C library keep freed memory for reuse. Otherwise it hands large blocks back to the system, and every step
// pays again to fault its activations in. It applies to the whole process, so only a program's `main` calls it.
void keep_freed_memory();

}  // namespace diptych
