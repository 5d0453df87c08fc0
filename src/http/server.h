#pragma once

#include <functional>
#include <memory>

#include "http/message.h"

namespace diptych::http {

struct Limits {
  size_t body_bytes = size_t{256} << 20;
  size_t held_bytes = size_t{1} << 30;  // Of all bodies that are arriving, being answered or being sent.
  size_t connections = 512;
  size_t requests = 128;       // That are being answered, each on a thread.
  double silent_seconds = 60;  // For a whole header, and for each part of a body or of a response.
  double parting_seconds = 5;  // For a client that is still sending or reading when the server has done with it.
};

// Each may throw a Refusal. Anything else that it throws is logged, and answered with 500.
struct Handlers {
  // Sees a request before its body, and may answer it. It must not wait.
  std::function<std::optional<Response>(const Request&)> screen;

  std::function<Response(Request&)> answer;
  std::function<void(const Request&, int status, double seconds)> observe;
};

// HTTP/1.1. One thread serves all sockets, so a slow client holds no thread. When the connections or the bytes run out,
// the client that has kept the server waiting longest is dropped.
class Server {
 public:
  // Listens at once. Port 0 takes a free one.
  Server(const std::string& host, uint16_t port, const Limits& limits = {});
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  static bool is_loopback(const std::string& host);
  std::string url() const;

  // Until `should_stop` says so. It then accepts nothing more, and returns once it has answered what it had accepted.
  void run(const Handlers& handlers, const std::function<bool()>& should_stop);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace diptych::http
