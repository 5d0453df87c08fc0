#include "onnx/trace.h"

#include <ATen/record_function.h>

#include "ops/dispatch.h"

namespace diptych::onnx {
namespace {

// LibTorch's observers are plain functions, so this is how they find their recording.
thread_local std::vector<Call> calls;
thread_local int64_t depth = 0;

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& call) {
  const std::string name = call.name();
  if (depth++ == 0)
    calls.push_back({name.substr(name.rfind(':') + 1), std::vector(call.inputs().begin(), call.inputs().end())});
  return nullptr;
}

void on_end(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  if (--depth == 0) calls.back().outputs = call.outputs();
}

}  // namespace

std::vector<Call> trace(const std::function<void()>& work) {
  const at::NoGradGuard no_grad;
  const at::CallbackHandle handle = at::addThreadLocalCallback(at::RecordFunctionCallback(on_start, on_end)
                                                                   .needsInputs(true)
                                                                   .needsOutputs(true)
                                                                   .scopes({at::RecordScope::FUNCTION}));
  ops::is_tracing = true;
  const std::shared_ptr<void> end(nullptr, [handle](void* /*none*/) {
    ops::is_tracing = false;
    at::removeCallback(handle);
    calls.clear();
  });
  work();
  return std::move(calls);
}

}  // namespace diptych::onnx
