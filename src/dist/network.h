#pragma once

#include <cstdint>
#include <optional>
#include <string>

// Questions about addresses. Gloo carries all the traffic.
namespace diptych {

std::string host_name();

// Whether `host` is spelled so that it can only mean this machine.
bool names_loopback(const std::string& host);

// This machine's own address on the way to `host`. Nothing is sent.
std::optional<std::string> address_towards(const std::string& host);

struct Listener {
  int descriptor;
  uint16_t port;
};

// On a loopback address. Port 0 takes any that is free.
Listener listen_on(const std::string& host, uint16_t port);

}  // namespace diptych
