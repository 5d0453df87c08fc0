#include "http/server.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

namespace diptych::http {
namespace {

// Echoes bodies. A request for /wait stays with its handler until the test lets it go.
class EchoServer {
 public:
  explicit EchoServer(const Limits& limits) : server_("127.0.0.1", 0, limits) {
    thread_ = std::jthread([this](const std::stop_token& stop) {
      const auto echo = [this](Request& request) {
        if (request.path == "/fail") throw std::runtime_error("a secret");
        if (request.path == "/wait") {
          waiting.count_down();
          released.wait();
        }
        return Response{.body = request.body + "."};
      };
      server_.run({[](const Request&) { return std::nullopt; }, echo, [](const Request&, int, double) {}},
                  [&] { return stop.stop_requested(); });
    });
  }

  uint16_t port() const { return parse_int(split(server_.url(), ":").back()).value_or(0); }

  std::latch waiting{1}, released{1};

 private:
  Server server_;
  std::jthread thread_;
};

class Client {
 public:
  Client(const EchoServer& server, std::string_view start) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(server.port()), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
    say(start);
  }
  ~Client() { close(socket_); }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  void say(std::string_view text) const { send(socket_, text.data(), text.size(), MSG_NOSIGNAL); }

  // Or until the connection ends.
  std::string hear_until(std::string_view end) const {
    std::string text;
    for (char c = 0; !text.ends_with(end) && read(socket_, &c, 1) == 1;) text += c;
    return text;
  }

  std::string status() const { return hear_until("\r\n\r\n").append(12, ' ').substr(9, 3); }

 private:
  int socket_;
};

std::string post(const std::string& path, const std::string& body, size_t missing = 0) {
  return concat("POST ", path, " HTTP/1.1\r\nContent-Length: ", body.size() + missing, "\r\n\r\n", body);
}

TEST(Server, TakesPipelinedChunkedAndAnnouncedBodies) {
  const EchoServer server({.requests = 1});
  const Client client(
      server, post("/", "one") + "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nt\r\n2\r\nwo\r\n0\r\n\r\n");
  EXPECT_TRUE(client.hear_until("one.").starts_with("HTTP/1.1 200"));
  EXPECT_TRUE(client.hear_until("two.").starts_with("HTTP/1.1 200"));
  client.say("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n");
  EXPECT_EQ(client.status(), "100");
  client.say("x");
  EXPECT_EQ(client.status(), "200");
}

TEST(Server, RefusesWhatIsMalformedOrTooLarge) {
  const EchoServer server({.body_bytes = 10, .requests = 1});
  EXPECT_EQ(Client(server, "\x16\x03\x01 hello\r\n\r\n").status(), "400");
  EXPECT_EQ(Client(server, post("/", "", 11)).status(), "413");
  EXPECT_EQ(Client(server, "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nb\r\nelevenbytes\r\n").status(),
            "413");
  EXPECT_EQ(Client(server, "GET / HTTP/1.1\r\nA: " + std::string(40'000, 'a')).status(), "431");
  const std::string failure = Client(server, post("/fail", "")).hear_until("}}");
  EXPECT_TRUE(failure.starts_with("HTTP/1.1 500") && failure.find("secret") == std::string::npos) << failure;
}

TEST(Server, RefusesAtOnceWhenItsQueueIsFull) {
  EchoServer server({.requests = 1});
  const Client first(server, post("/wait", ""));
  server.waiting.wait();
  EXPECT_EQ(Client(server, post("/", "", 5)).status(), "429");
  server.released.count_down();
  EXPECT_EQ(first.status(), "200");
  EXPECT_EQ(Client(server, post("/", "")).status(), "200");
}

TEST(Server, DropsTheSlowestClientForRoom) {
  const EchoServer server({.held_bytes = 1000, .connections = 3, .requests = 1});
  const Client slow(server,
                    "POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 999\r\n\r\n" + std::string(900, 'a'));
  EXPECT_EQ(slow.status(), "100");
  const Client quick(server, post("/", std::string(500, 'b')));
  EXPECT_EQ(quick.status(), "200");
  EXPECT_EQ(slow.status(), "429");
  const Client second(server, ""), third(server, ""), fourth(server, "");
  EXPECT_EQ(Client(server, post("/", "")).status(), "200");
  EXPECT_EQ(second.hear_until("\n"), "");
}

TEST(Server, EndsASilentConnection) {
  const EchoServer server({.requests = 1, .silent_seconds = 0.2});
  EXPECT_EQ(Client(server, post("/", "half", 4)).status(), "408");
  EXPECT_EQ(Client(server, "").hear_until("\n"), "");
}

}  // namespace
}  // namespace diptych::http
