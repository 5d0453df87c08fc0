#pragma once

#include "http/message.h"

// Who may be answered. Each check throws a Refusal.
namespace diptych::http {

// A browser may ask only on behalf of this server's own pages.
void check_origin(const Request& request);

// Without a key, a page must not reach the server by pointing a name of its own at this machine.
void check_host_is_loopback(const Request& request);

void check_key(const Request& request, const std::string& key);

}  // namespace diptych::http
