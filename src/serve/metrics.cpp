#include "serve/metrics.h"

namespace diptych::serve {

void Metrics::observe(const std::string& route, int status, double seconds) {
  Route& seen = routes_[route];
  ++seen.by_status[status];
  ++seen.count;
  seen.seconds += seconds;
  for (size_t i = 0; i < kBounds.size(); ++i) seen.within[i] += seconds <= kBounds[i] ? 1 : 0;
}

std::string Metrics::text(const Batcher::Counts& model, int64_t indexed) const {
  std::string text, name;
  const auto family = [&](const char* own, const char* type, const char* help) {
    name = concat("diptych_", own);
    text += concat("# HELP ", name, " ", help, "\n# TYPE ", name, " ", type, "\n");
  };
  const auto sample = [&](const auto&... rest) { text += concat(name, rest..., "\n"); };

  family("requests_total", "counter", "Requests that were answered.");
  for (const auto& [route, seen] : routes_) {
    for (const auto& [status, count] : seen.by_status)
      sample("{route=\"", route, "\",status=\"", status, "\"} ", count);
  }
  family("request_seconds", "histogram", "From a request's first byte until its response is ready.");
  for (const auto& [route, seen] : routes_) {
    const std::string label = concat("{route=\"", route, '"');
    for (size_t i = 0; i < kBounds.size(); ++i) sample("_bucket", label, ",le=\"", kBounds[i], "\"} ", seen.within[i]);
    sample("_bucket", label, ",le=\"+Inf\"} ", seen.count);
    sample("_sum", label, "} ", python_repr(seen.seconds));
    sample("_count", label, "} ", seen.count);
  }
  family("inputs_total", "counter", "Images and texts that the model has taken.");
  sample("{modality=\"image\"} ", model.images);
  sample("{modality=\"text\"} ", model.texts);
  family("batches_total", "counter", "Batches that the model has taken.");
  sample(" ", model.batches);
  family("inputs_waiting", "gauge", "Images and texts that are ready for the model.");
  sample(" ", model.waiting);
  family("images_indexed", "gauge", "Images that a search can find.");
  sample(" ", indexed);
  return text;
}

}  // namespace diptych::serve
