// In LD_PRELOAD, this gives a program AMX on a processor that has only AVX512-BF16. CPUID is made to fault, and then
// reports the units; their instructions fault by themselves, and are emulated. So LibTorch and oneDNN run unchanged.
// PRETEND_AMX_REFUSED=1 makes it a system that does not let programs use the units.
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <sys/syscall.h>

#include <array>
#include <bit>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstdlib>

#include "amx/tile_unit.h"

namespace diptych::amx {
namespace {

long (*real_syscall)(long, ...);
bool is_permitted = false;

// Threads and forks inherit it.
void make_cpuid_fault(bool faults) {
  if (real_syscall(SYS_arch_prctl, ARCH_SET_CPUID, faults ? 0 : 1) != 0) std::abort();
}

struct Answer {
  uint32_t eax, ebx, ecx, edx;
};

Answer cpuid(uint32_t leaf, uint32_t subleaf) {
  constexpr uint32_t kFeatures = 7, kPalettes = 0x1d, kTileBytes = kMostRows * kMostRowBytes;
  if (leaf == kPalettes && subleaf == 0) return {.eax = 1};
  if (leaf == kPalettes) return {kTileBytes << 16 | kTiles * kTileBytes, kTiles << 16 | kMostRowBytes, kMostRows};
  Answer answer{};
  make_cpuid_fault(false);
  __cpuid_count(leaf, subleaf, answer.eax, answer.ebx, answer.ecx, answer.edx);
  make_cpuid_fault(true);
  // AMX-BF16, AVX512-FP16, AMX-TILE and AMX-INT8. oneDNN asks for the second too, and does not use it in these types.
  if (leaf == kFeatures && subleaf == 0) answer.edx |= 0xfU << 22;
  return answer;
}

// A fault that is not ours comes again when its handler returns, and then ends the program.
void on_segmentation_fault(int signal, siginfo_t* info, void* context) {
  greg_t* const registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto* code = std::bit_cast<const uint8_t*>(registers[REG_RIP]);
  if (info->si_code != SI_KERNEL || code[0] != 0x0f || code[1] != 0xa2) {
    std::signal(signal, SIG_DFL);
    return;
  }
  const Answer answer = cpuid(registers[REG_RAX], registers[REG_RCX]);
  registers[REG_RAX] = answer.eax;
  registers[REG_RBX] = answer.ebx;
  registers[REG_RCX] = answer.ecx;
  registers[REG_RDX] = answer.edx;
  registers[REG_RIP] += 2;
}

void on_illegal_instruction(int signal, siginfo_t* /*info*/, void* context) {
  mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
  if (!is_permitted || !run_instruction(registers)) {
    std::signal(signal, SIG_DFL);
    return;
  }
  while (run_instruction(registers)) continue;  // A fault costs more than an instruction.
}

void handle(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action{};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO;
  sigaction(signal, &action, nullptr);
}

[[gnu::constructor]] void start() {
  real_syscall = reinterpret_cast<decltype(real_syscall)>(dlsym(RTLD_NEXT, "syscall"));
  handle(SIGSEGV, on_segmentation_fault);
  handle(SIGILL, on_illegal_instruction);
  make_cpuid_fault(true);
}

}  // namespace
}  // namespace diptych::amx

// A program asks Linux before it uses the tiles.
extern "C" [[gnu::visibility("default")]] long syscall(long sysno, ...) noexcept {
  using diptych::amx::is_permitted, diptych::amx::real_syscall;
  constexpr int kGetPermission = 0x1022, kRequestPermission = 0x1023;
  constexpr uint64_t kTileConfig = 1 << 17, kTileData = 1 << 18;
  std::array<long, 6> words{};
  va_list arguments;
  va_start(arguments, sysno);
  for (long& word : words) word = va_arg(arguments, long);
  va_end(arguments);

  const int request = sysno == SYS_arch_prctl ? static_cast<int>(words[0]) : 0;
  if (request == kRequestPermission) {
    is_permitted = std::getenv("PRETEND_AMX_REFUSED") == nullptr;
    if (!is_permitted) errno = EINVAL;
    return is_permitted ? 0 : -1;
  }
  if (request == kGetPermission) {
    *std::bit_cast<uint64_t*>(words[1]) = kTileConfig | (is_permitted ? kTileData : 0);
    return 0;
  }
  return real_syscall(sysno, words[0], words[1], words[2], words[3], words[4], words[5]);
}
