#include "serve/routes.h"

#include <charconv>
#include <ctime>

#include "base/resources.h"
#include "device/transfer.h"
#include "http/access.h"
#include "io/base64.h"

namespace diptych::serve {
namespace {

using http::Refusal;
using http::Request;
using http::Response;

constexpr std::string_view kThumbnails = "/v1/thumbnails/";

std::string route_of(const std::string& path) {
  return path.starts_with(kThumbnails) ? std::string(kThumbnails) : path;
}

// The body is freed as soon as it is parsed.
std::string body_of(Request& request) { return std::move(request.body); }

Response page_file(const char* name, const char* type) {
  return {.content_type = concat(type, "; charset=utf-8"),
          .body = std::string(resource(name)),
          .headers = {{"Content-Security-Policy",
                       "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src blob: "
                       "data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
                      {"Cache-Control", "no-cache"}}};
}

// With the fewest digits that read back as the same float. The JSON library would write those of a double.
void append_floats(std::string& text, std::span<const float> row) {
  std::array<char, 32> digits{};
  for (const float value : row) {
    text += text.back() == ':' ? '[' : ',';
    const auto end = std::to_chars(digits.begin(), digits.end(), value, std::chars_format::scientific);
    text.append(digits.data(), end.ptr);
  }
  text += ']';
}

}  // namespace

Routes::Routes(const Embedder& model, const Batcher& batcher, RequestEncoder& encoder, const Gallery* gallery,
               std::string api_key)
    : model_(model), encoder_(encoder), api_key_(std::move(api_key)), started_at_(std::time(nullptr)) {
  routes_["/health"] = {"GET", Kind::kPublic, [](Request&) { return http::json_response({{"status", "ok"}}); }};
  routes_["/metrics"] = {"GET", Kind::kQuick, [this, &batcher, gallery](Request&) {
                           return Response{.content_type = "text/plain; version=0.0.4",
                                           .body = metrics_.text(batcher.counts(), gallery ? gallery->size() : 0)};
                         }};
  routes_["/v1/classify"] = {"POST", Kind::kQueued, [this](Request& request) {
                               http::ClassifyRequest parsed = http::parse_classify_request(body_of(request));
                               return classify(std::move(parsed));
                             }};
  for (const std::string prefix : {"/v1", ""}) {  // Infinity has none.
    routes_[prefix + "/models"] = {"GET", Kind::kQuick, [this](Request&) { return models(); }};
    routes_[prefix + "/embeddings"] = {"POST", Kind::kQueued, [this](Request& request) {
                                         http::EmbeddingsRequest parsed =
                                             http::parse_embeddings_request(body_of(request));
                                         return embeddings(std::move(parsed));
                                       }};
  }
  if (gallery != nullptr) add_search_routes(*gallery);
}

void Routes::add_search_routes(const Gallery& gallery) {
  routes_["/"] = {"GET", Kind::kPublic, [](Request&) { return page_file("search.html", "text/html"); }};
  routes_["/search.css"] = {"GET", Kind::kPublic, [](Request&) { return page_file("search.css", "text/css"); }};
  routes_["/search.js"] = {"GET", Kind::kPublic, [](Request&) { return page_file("search.js", "text/javascript"); }};
  routes_["/v1/index"] = {"GET", Kind::kQuick, [&](Request&) { return gallery.status(); }};
  routes_["/v1/search"] = {"POST", Kind::kQueued,
                           [&](Request& request) { return gallery.search(http::parse_search_request(request.body)); }};
  routes_[std::string(kThumbnails)] = {"GET", Kind::kQueued, [&](Request& request) {
                                         return gallery.thumbnail(request.path.substr(kThumbnails.size()));
                                       }};
}

std::optional<Response> Routes::screen(const Request& request) const {
  if (api_key_.empty()) http::check_host_is_loopback(request);
  http::check_origin(request);
  const auto found = routes_.find(route_of(request.path));
  if (!api_key_.empty() && (found == routes_.end() || found->second.kind != Kind::kPublic))
    http::check_key(request, api_key_);
  if (found == routes_.end()) {
    throw Refusal(404,
                  concat("there is no such route. See POST /v1/embeddings",
                         routes_.contains("/") ? "." : ". Searching needs a server that was started with images."));
  }
  const Route& route = found->second;
  if (request.method != route.method) {
    Response response = Refusal(405, "this route takes " + route.method).response();
    response.headers.emplace_back("Allow", route.method);
    return response;
  }
  Request head = request;
  return route.kind == Kind::kQueued ? std::nullopt : std::optional(route.handler(head));
}

Response Routes::answer(Request& request) const try {
  return routes_.at(route_of(request.path)).handler(request);
} catch (const UsageError& error) {
  throw Refusal(400, error.what());
}

void Routes::observe(const Request& request, int status, double seconds) {
  const std::string route = route_of(request.path);
  metrics_.observe(routes_.contains(route) ? route : "other", status, seconds);
}

Response Routes::embeddings(http::EmbeddingsRequest request) const {
  const int64_t width = model_.clip().config().embed_dim;
  if (request.dimensions.value_or(width) != width)
    throw Refusal(400, concat("this model's embeddings have ", width, " dimensions, and cannot be cut"), "dimensions");
  const auto [rows, tokens] = encoder_.encode(std::move(request.inputs));
  Response response = http::json_response({{"object", "list"},
                                           {"model", model_.identity().name},
                                           {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}});
  std::string& text = response.body;
  text.back() = ',';
  for (int64_t i = 0; i < rows.size(0); ++i) {
    text += concat(i == 0 ? R"("data":[)" : "},", R"({"object":"embedding","index":)", i, R"(,"embedding":)");
    const std::span<const float> row = row_of(rows, i);
    if (request.in_base64) {
      text += '"' + to_base64({reinterpret_cast<const char*>(row.data()), row.size_bytes()}) + '"';
    } else {
      append_floats(text, row);
    }
  }
  text += "}]}";
  return response;
}

Response Routes::classify(http::ClassifyRequest request) {
  constexpr int64_t kMostGuesses = 100'000;
  const auto embed = [&](std::span<const std::string> prompts) {
    std::vector<http::Input> texts;
    for (const std::string& prompt : prompts) texts.push_back({.content = prompt});
    return encoder_.encode(std::move(texts)).rows;
  };
  const int64_t classes = model_.classes() != nullptr ? model_.classes()->count : std::ssize(request.labels);
  if (std::min(request.top, classes) * std::ssize(request.images) > kMostGuesses)
    throw Refusal(413, concat("the response would list more than ", kMostGuesses, " classes. Lower top."), "top");
  const Labeller labeller = labellers_.make(model_, request.labels, request.templates, embed);
  const at::Tensor rows = encoder_.encode(std::move(request.images)).rows;
  Json data = Json::array();
  for (int64_t i = 0; i < rows.size(0); ++i)
    data.push_back({{"index", i}, {"labels", guesses_json(labeller.likeliest(row_of(rows, i), request.top))}});
  return http::json_response({{"object", "list"}, {"model", model_.identity().name}, {"data", data}});
}

Response Routes::models() const {
  const Json model{
      {"id", model_.identity().name}, {"object", "model"}, {"created", started_at_}, {"owned_by", "diptych"}};
  return http::json_response({{"object", "list"}, {"data", Json::array({model})}});
}

}  // namespace diptych::serve
