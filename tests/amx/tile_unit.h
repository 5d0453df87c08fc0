#pragma once

#include <ucontext.h>

// AMX-TILE, AMX-BF16 and AMX-INT8, after Intel's Software Developer's Manual.
namespace diptych::amx {

constexpr int kTiles = 8, kMostRows = 16, kMostRowBytes = 64;

// Runs the instruction that the thread stopped at, on the thread's own tiles, and steps over it. Returns false if it is
// not one of AMX's. What a processor would refuse ends the program.
bool run_instruction(mcontext_t& registers);

// How many instructions of this thread have multiplied tiles. A test finds it with dlsym.
extern "C" [[gnu::visibility("default")]] long pretend_amx_products();

}  // namespace diptych::amx
