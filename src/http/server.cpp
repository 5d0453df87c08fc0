#include "http/server.h"

#if __has_include(<boost/beast/http/read.hpp>)

// Older versions of Asio use <utility> without including it.
// clang-format off
#include <utility>
// clang-format on

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <list>

#include "base/log.h"
#include "base/patience.h"
#include "base/stopwatch.h"

namespace diptych::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast::http;
using asio::awaitable;
using asio::use_awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using Parser = beast::request_parser<beast::buffer_body>;

constexpr uint32_t kHeaderBytes = 32 << 10;
constexpr size_t kPartBytes = 64 << 10;

struct Connection {
  enum class State : uint8_t { kIdle, kReading, kAnswering, kWriting };

  tcp::socket socket;
  boost::beast::flat_buffer buffer;
  State state = State::kIdle;
  uint64_t turn = 0;  // Of its wait for the client, among all such waits.
  Patience patience{0};
  size_t held_bytes = 0;
  std::optional<Refusal> dropped;  // Why its read was cancelled.

  void close() {
    error_code ignored;
    std::ignore = socket.close(ignored);
  }
};

template <class Handler>
std::optional<Response> guarded(const Handler& handler) try {
  return handler();
} catch (const Refusal& refusal) {
  return refusal.response();
} catch (const std::exception& error) {
  log::warning("A request has failed: ", describe(error));
  return Refusal(500, "the server has failed. Its log says why.").response();
}

Request head_of(const Parser& parser) {
  const auto& message = parser.get();
  const auto field = [&](beast::field name) {
    const auto found = message.find(name);
    return found != message.end() ? std::optional(std::string(found->value())) : std::nullopt;
  };
  const std::string target(message.target());
  return {.method = message.method() == beast::verb::head ? "GET" : std::string(message.method_string()),
          .path = target.substr(0, target.find('?')),
          .host = field(beast::field::host),
          .origin = field(beast::field::origin),
          .authorization = field(beast::field::authorization)};
}

// One of version 4 if it has any, which is what `localhost` means to most clients.
asio::ip::address address_of(const std::string& host) {
  asio::io_context context;
  error_code error;
  const auto found = tcp::resolver(context).resolve(host, "0", error);
  if (error || found.empty()) fail_usage("cannot find the address of '", host, "': ", error.message());
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint().address();
  }
  return found.begin()->endpoint().address();
}

void rethrow(const std::exception_ptr& error) {
  if (error) std::rethrow_exception(error);
}

}  // namespace

class Server::Impl {
 public:
  Impl(const std::string& host, uint16_t port, const Limits& limits) try : limits_(limits) {
    acceptor_ = tcp::acceptor(context_, {address_of(host), port});
    endpoint_ = acceptor_.local_endpoint();
    keep_from_children(acceptor_);
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on ", host, " at port ", port, ": ", error.code().message());
  }

  const tcp::endpoint& endpoint() const { return endpoint_; }

  void run(const Handlers& handlers, const std::function<bool()>& should_stop) {
    handlers_ = handlers;
    threads_ = std::make_unique<asio::thread_pool>(limits_.requests);
    asio::co_spawn(context_, accept(), rethrow);
    asio::co_spawn(context_, watch(should_stop), rethrow);
    context_.run();
    threads_->join();
  }

 private:
  using State = Connection::State;

  // A `pipe:` command would hold it open.
  static void keep_from_children(auto& socket) { fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC); }

  bool is_stopping() const { return !acceptor_.is_open(); }

  awaitable<void> nap() {
    asio::steady_timer timer(context_, Patience::kNap);
    co_await timer.async_wait(use_awaitable);
  }

  awaitable<void> accept() {
    while (!is_stopping()) {
      error_code error;
      tcp::socket socket = co_await acceptor_.async_accept(asio::redirect_error(use_awaitable, error));
      if (error == asio::error::no_descriptors || connections_.size() >= limits_.connections) {
        if (Connection* slowest = longest_waiting(0)) slowest->close();
      }
      if (error) {
        co_await nap();
        continue;
      }
      keep_from_children(socket);
      std::ignore = socket.set_option(tcp::no_delay(true), error);
      const auto place = connections_.insert(connections_.end(), Connection{std::move(socket)});
      wait_for_client(*place, State::kIdle);
      asio::co_spawn(context_, converse(*place), [this, place](const std::exception_ptr& /*client_has_gone*/) {
        hold(*place, 0);
        connections_.erase(place);
      });
    }
  }

  awaitable<void> watch(std::function<bool()> should_stop) {
    while (!is_stopping() || !connections_.empty()) {
      co_await nap();
      const bool stops_now = !is_stopping() && should_stop();
      if (stops_now) acceptor_.close();
      for (Connection& connection : connections_) {
        if (stops_now) connection.patience = Patience(limits_.parting_seconds);
        error_code ignored;
        const bool is_idle = connection.state == State::kIdle && connection.socket.available(ignored) == 0;
        if (connection.state == State::kAnswering) continue;
        if (is_idle && is_stopping()) connection.close();
        if (connection.patience.runs_out()) drop(connection, {408, "the request took too long to arrive"});
      }
    }
  }

  void wait_for_client(Connection& connection, State state) {
    connection.state = state;
    connection.turn = ++turns_;
    connection.patience = Patience(is_stopping() ? limits_.parting_seconds : limits_.silent_seconds);
  }

  void note_progress(Connection& connection) const {
    if (!is_stopping()) connection.patience.renew();
  }

  Connection* longest_waiting(size_t least_bytes) {
    Connection* found = nullptr;
    for (Connection& connection : connections_) {
      const bool counts =
          connection.state != State::kAnswering && connection.socket.is_open() && connection.held_bytes >= least_bytes;
      if (counts && (found == nullptr || connection.turn < found->turn)) found = &connection;
    }
    return found;
  }

  // A client that is sending a request is told why.
  void drop(Connection& connection, const Refusal& reason) {
    hold(connection, 0);
    if (connection.state != State::kReading || connection.dropped) return connection.close();
    connection.dropped = reason;
    error_code ignored;
    std::ignore = connection.socket.cancel(ignored);
  }

  void hold(Connection& connection, size_t bytes) {
    held_bytes_ += bytes - std::exchange(connection.held_bytes, bytes);
  }

  // Only bytes that have arrived count, so that nobody takes room by a mere promise.
  void make_room() {
    while (held_bytes_ > limits_.held_bytes) {
      Connection* slowest = longest_waiting(1);
      if (slowest == nullptr) return;
      drop(*slowest, {429, "the server holds too many large requests. Try again."});
    }
  }

  // Throws unless the read has gone well.
  void check_read(const Connection& connection, const error_code& error) const {
    if (connection.dropped) throw Refusal(*connection.dropped);
    if (!error || error == beast::error::need_buffer) return;
    if (error == beast::error::body_limit)
      throw Refusal(413, concat("the body is larger than ", limits_.body_bytes, " bytes"));
    if (error == beast::error::header_limit) throw Refusal(431, concat("the header is over ", kHeaderBytes, " bytes"));
    if (error.category() == make_error_code(beast::error::bad_method).category())
      throw Refusal(400, "the request is not valid HTTP: " + error.message());
    throw boost::system::system_error(error);
  }

  awaitable<void> read_body(Connection& connection, Parser& parser, std::string& body) {
    if (boost::beast::iequals(parser.get()[beast::field::expect], "100-continue")) {
      const beast::response<beast::empty_body> go_on(beast::status::continue_, 11);
      co_await beast::async_write(connection.socket, go_on, use_awaitable);
    }
    std::vector<char> part(parser.is_done() ? 0 : kPartBytes);
    connection.buffer.reserve(part.size());  // Beast reads no more at a time than this has room for.
    while (!parser.is_done()) {
      parser.get().body() = {.data = part.data(), .size = part.size()};
      error_code error;
      co_await beast::async_read_some(connection.socket, connection.buffer, parser,
                                      asio::redirect_error(use_awaitable, error));
      check_read(connection, error);
      body.append(part.data(), part.size() - parser.get().body().size);
      note_progress(connection);
      hold(connection, body.size());
      make_room();
      check_read(connection, {});
    }
  }

  void check_queue() const {
    if (answering_ >= limits_.requests)
      throw Refusal(429, concat("the server is busy with ", limits_.requests, " requests. Try again."));
  }

  awaitable<void> answer_on_thread(Request& request, std::optional<Response>& response) const {
    response = guarded([&] { return handlers_.answer(request); });
    co_return;
  }

  awaitable<std::optional<Response>> respond(Connection& connection, Parser& parser, Request& request) try {
    error_code error;
    co_await beast::async_read_header(connection.socket, connection.buffer, parser,
                                      asio::redirect_error(use_awaitable, error));
    if (error == beast::error::end_of_stream) co_return std::nullopt;
    check_read(connection, error);
    request = head_of(parser);
    std::optional<Response> response = guarded([&] { return handlers_.screen(request); });
    if (response) co_return response;
    check_queue();
    co_await read_body(connection, parser, request.body);
    check_queue();
    connection.state = State::kAnswering;
    ++answering_;
    co_await asio::co_spawn(*threads_, answer_on_thread(request, response), use_awaitable);
    --answering_;
    co_return response;
  } catch (const Refusal& refusal) {
    co_return refusal.response();
  }

  awaitable<void> send(Connection& connection, Response response, bool is_head, bool stays_open) {
    beast::response<beast::string_body> message(static_cast<beast::status>(response.status), 11,
                                                std::move(response.body));
    message.set(beast::field::content_type, response.content_type);
    message.set("X-Content-Type-Options", "nosniff");
    message.set("Cross-Origin-Resource-Policy", "same-origin");
    for (const auto& [name, value] : response.headers) message.set(name, value);
    message.keep_alive(stays_open);
    message.prepare_payload();
    if (is_head) message.body().clear();
    hold(connection, message.body().size());
    make_room();
    wait_for_client(connection, State::kWriting);
    for (beast::response_serializer<beast::string_body> parts(message); !parts.is_done(); note_progress(connection))
      co_await beast::async_write_some(connection.socket, parts, use_awaitable);
    hold(connection, 0);
  }

  // Returns whether the whole request was read, and the connection is to stay open.
  awaitable<bool> exchange(Connection& connection) {
    if (connection.buffer.size() == 0) co_await connection.socket.async_wait(tcp::socket::wait_read, use_awaitable);
    wait_for_client(connection, State::kReading);
    const Stopwatch watch;
    Parser parser;
    parser.header_limit(kHeaderBytes);
    parser.body_limit(limits_.body_bytes);
    Request request;
    std::optional<Response> response = co_await respond(connection, parser, request);
    if (!response) co_return false;
    connection.state = State::kAnswering;
    std::string().swap(request.body);
    handlers_.observe(request, response->status, watch.seconds());
    const bool stays_open = parser.is_done() && parser.keep_alive() && !connection.dropped && !is_stopping();
    co_await send(connection, std::move(*response), parser.get().method() == beast::verb::head, stays_open);
    co_return stays_open;
  }

  // Closing a socket with unread bytes would reset it, and the client would lose the response.
  awaitable<void> converse(Connection& connection) {
    while (co_await exchange(connection)) wait_for_client(connection, State::kIdle);
    connection.socket.shutdown(tcp::socket::shutdown_send);
    connection.state = State::kWriting;
    connection.patience = Patience(limits_.parting_seconds);
    for (std::vector<char> unread(kPartBytes);;)
      co_await connection.socket.async_read_some(asio::buffer(unread), use_awaitable);
  }

  Limits limits_;
  Handlers handlers_;
  asio::io_context context_;
  tcp::acceptor acceptor_{context_};
  tcp::endpoint endpoint_;
  std::list<Connection> connections_;
  std::unique_ptr<asio::thread_pool> threads_;
  size_t held_bytes_ = 0, answering_ = 0;
  uint64_t turns_ = 0;
};

std::string Server::url() const { return concat("http://", impl_->endpoint()); }
bool Server::is_loopback(const std::string& host) { return address_of(host).is_loopback(); }
void Server::run(const Handlers& handlers, const std::function<bool()>& should_stop) {
  impl_->run(handlers, should_stop);
}

}  // namespace diptych::http

#else

namespace diptych::http {

class Server::Impl {
 public:
  Impl(const std::string& /*host*/, uint16_t /*port*/, const Limits& /*limits*/) {
    fail("this build has no server. Install Boost's headers (Debian's libboost1.81-dev), and build again.");
  }
};

std::string Server::url() const { return {}; }
bool Server::is_loopback(const std::string& /*host*/) { return true; }
void Server::run(const Handlers& /*handlers*/, const std::function<bool()>& /*should_stop*/) {}

}  // namespace diptych::http

#endif

namespace diptych::http {

Server::Server(const std::string& host, uint16_t port, const Limits& limits)
    : impl_(std::make_unique<Impl>(host, port, limits)) {}

Server::~Server() = default;

}  // namespace diptych::http
