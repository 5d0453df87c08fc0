// Loaded into a program with LD_PRELOAD, this holds it once its libraries have started, and forks it for each request
// on its standard input. Each copy then runs the program's own initialisers and main(). See forks.py.
#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kSocket = STDIN_FILENO;
constexpr int kMostBytes = 1 << 16;  // MOST_BYTES of forks.py.

char request[kMostBytes];
char* words[kMostBytes];
int descriptors[4];

// Returns the request's size, in a copy. The server ends with its socket.
ssize_t serve() {
  while (true) {
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof descriptors)];
    iovec text{request, sizeof request};
    msghdr message{nullptr, 0, &text, 1, control, sizeof control, 0};
    const ssize_t size = recvmsg(kSocket, &message, 0);
    if (size <= 0) _exit(0);
    std::memcpy(descriptors, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof descriptors);
    if (fork() == 0) {
      const pid_t copy = fork();
      if (copy == 0) return size;
      send(kSocket, &copy, sizeof copy, 0);
      _exit(0);
    }
    for (const int descriptor : descriptors) close(descriptor);
    wait(nullptr);
    send(kSocket, "", 1, 0);
  }
}

// The program's own destructors have run. Those of its libraries take 0.15 s, most of it to unregister LibTorch's
// operators, so they run only after a failure that has left threads behind, which they might crash.
void leave(int status, void* /*unused*/) {
  struct stat tasks{};
  if (status != 0 && (stat("/proc/self/task", &tasks) != 0 || tasks.st_nlink > 3)) return;  // Two, and one per thread.
  std::fflush(nullptr);
  _exit(status);
}

}  // namespace

extern "C" int __libc_start_main(void* main, int, char**, void* init, void* fini, void*, void* stack_end) {
  const auto start = reinterpret_cast<decltype(&__libc_start_main)>(dlsym(RTLD_NEXT, "__libc_start_main"));
  const char* end = request + serve();
  for (int stream = 0; stream < 3; ++stream) dup2(descriptors[stream], stream);
  if (fchdir(descriptors[3]) != 0) std::abort();
  for (const int descriptor : descriptors) close(descriptor);

  // As the kernel lays them out: the arguments, a null, the environment, a null.
  const int arguments = std::atoi(request);
  int count = 0;
  for (char* word = std::strchr(request, 0) + 1; word < end; word = std::strchr(word, 0) + 1) {
    if (count == arguments) ++count;
    words[count++] = word;
  }
  environ = words + arguments + 1;
  on_exit(leave, nullptr);
  return start(main, arguments, words, init, fini, /*rtld_fini=*/nullptr, stack_end);
}
