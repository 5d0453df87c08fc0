#include "dist/network.h"

#include <netdb.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "base/error.h"

namespace diptych {
namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

// Null if there are none.
Addresses look_up(const std::string& host, uint16_t port, int type) {
  const addrinfo hints{.ai_socktype = type};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  return {error == 0 ? found : nullptr, freeaddrinfo};
}

// The socket's own address and port, as text.
std::pair<std::string, std::string> name_of(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getsockname(socket, address, &size);
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), port.data()};
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool names_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

std::optional<std::string> address_towards(const std::string& host) {
  const Addresses target = look_up(host, 1, SOCK_DGRAM);
  const int probe = target ? socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
  if (probe < 0) return std::nullopt;
  std::optional<std::string> own;
  if (connect(probe, target->ai_addr, target->ai_addrlen) == 0) own = name_of(probe).first;
  close(probe);
  return own;
}

Listener listen_on(const std::string& host, uint16_t port) {
  const Addresses own = look_up(host == "localhost" ? "127.0.0.1" : host, port, SOCK_STREAM);
  const int listener = own ? socket(own->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0) : -1;
  const int yes = 1;
  if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) != 0 ||
      bind(listener, own->ai_addr, own->ai_addrlen) != 0 || listen(listener, SOMAXCONN) != 0) {
    fail_system("cannot listen on ", host, ":", port);
  }
  return {listener, static_cast<uint16_t>(parse_int(name_of(listener).second).value_or(0))};
}

}  // namespace diptych
