#pragma once

#include <iostream>
#include <thread>

#include "dist/network.h"
#include "dist/rendezvous.h"
#include "dist/watch.h"

namespace diptych::testing {

// Runs `work(group)` on a thread for each rank, over Gloo on loopback.
template <class Work>
void on_ranks(int64_t ranks, const Work& work) {
  std::streambuf* const output = std::cout.rdbuf();
  const Listener listener = listen_on("127.0.0.1", 0);
  std::vector<std::thread> threads(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::thread([&, rank] {
      const Rendezvous joined = rendezvous(
          {.rank = rank, .ranks = ranks, .host = "127.0.0.1", .port = listener.port, .listener = listener.descriptor},
          {.stall_seconds = 60});
      work(joined.group);
      joined.watch->close();
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::cout.rdbuf(output);  // Each rendezvous swaps it for a moment.
}

}  // namespace diptych::testing
