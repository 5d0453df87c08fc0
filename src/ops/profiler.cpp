#include "ops/profiler.h"

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include "base/stopwatch.h"
#include "device/devices.h"

namespace diptych::ops {
namespace {

using Arguments = c10::ArrayRef<const c10::IValue>;

double product_operations(const c10::IValue& left, int64_t columns) {
  return 2.0 * static_cast<double>(left.toTensor().numel()) * static_cast<double>(columns);
}

// Rows that are rounded already are wider than their depth, which only the matrix then knows.
double packed_operations(const at::Tensor& x, const at::Tensor& matrix, int64_t outputs) {
  return 2.0 * static_cast<double>(x.size(0) * (x.is_floating_point() ? x : matrix).size(1) * outputs);
}

// Of one product of queries and keys. A causal one needs only the pairs that can see each other.
double score_operations(const c10::IValue& q, Arguments layout) {
  const std::vector<int64_t> queries = layout[0].toIntVector();
  const std::vector<int64_t> keys = layout[1].toIntVector();
  int64_t pairs = 0;
  for (size_t i = 1; i < keys.size(); ++i) {
    const int64_t count = queries[i] - queries[i - 1];
    pairs += count * (keys[i] - keys[i - 1]) - (layout[3].toBool() ? count * (count - 1) / 2 : 0);
  }
  return 2.0 * static_cast<double>(pairs * q.toTensor().size(1));
}

double operations_of(std::string_view name, Arguments in) {
  if (name == "aten::mm") return product_operations(in[0], in[1].toTensor().size(1));
  if (name == "aten::bmm") return product_operations(in[0], in[1].toTensor().size(2));
  if (name == "diptych::matmul" || name == "aten::addmm") return product_operations(in[1], in[2].toTensor().size(1));
  if (name.starts_with("diptych::matmul_gelu")) return product_operations(in[0], in[1].toTensor().size(1));
  if (name == "diptych::packed_linear")
    return packed_operations(in[0].toTensor(), in[1].toTensorList()[0], in[2].toInt());
  if (name == "diptych::attention") return 2 * score_operations(in[0], in.slice(3));
  if (name == "diptych::attention_backward") return 5 * score_operations(in[0], in.slice(6));
  return 0;
}

// LibTorch's observers are plain functions, so this is how they find their recording.
struct Recording {
  c10::Device device = c10::kCPU;
  std::map<std::string, Usage> usage;
  int64_t depth = 0;
  Stopwatch watch;
};
thread_local Recording recording;

// Autograd announces its nodes in the same way.
bool is_operator(const at::RecordFunction& call) { return !std::string_view(call.name()).starts_with("autograd::"); }

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& call) {
  if (is_operator(call) && recording.depth++ == 0) {
    recording.usage[call.name()].operations += operations_of(call.name(), call.inputs());
    recording.watch.restart();
  }
  return nullptr;
}

void on_end(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  if (!is_operator(call) || --recording.depth > 0) return;
  synchronize(recording.device);
  const double seconds = recording.watch.seconds();
  Usage& usage = recording.usage[call.name()];
  usage.seconds += seconds;
  ++usage.calls;
}

}  // namespace

std::map<std::string, Usage> profile(const std::function<void()>& work, c10::Device device) {
  recording = {.device = device};
  const at::CallbackHandle handle = at::addThreadLocalCallback(
      at::RecordFunctionCallback(on_start, on_end).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  const std::shared_ptr<void> removal(nullptr, [handle](void* /*none*/) { at::removeCallback(handle); });
  work();
  return recording.usage;
}

}  // namespace diptych::ops
