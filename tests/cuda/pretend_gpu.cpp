#include "cuda/pretend_gpu.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <cstring>

#include "device/cuda/context.h"
#include "device/transfer.h"
#include "ops/attention.h"

namespace diptych {
namespace {

bool pretends_ampere = true;

}  // namespace

void* cuda::current_stream(c10::Device /*device*/) { return nullptr; }
bool cuda::is_ampere_or_newer(c10::Device /*device*/) { return pretends_ampere; }

namespace testing {
namespace {

class FencedAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    const size_t used = (size + 15) / 16 * 16, open = (used + kPage - 1) / kPage * kPage;
    auto* start = static_cast<char*>(mmap(nullptr, open + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    TORCH_CHECK(start != MAP_FAILED && mprotect(start, open, PROT_READ | PROT_WRITE) == 0);
    std::memset(start, 0xFF, open);
    return c10::InefficientStdFunctionContext::makeDataPtr(
        start + open - used, [=](void* /*data*/) { munmap(start, open + kPage); }, c10::kCPU);
  }

  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }

 private:
  static constexpr size_t kPage = 4096;
};

void run_cuda_form(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CUDA), stack);
}

// The arguments of a boxed call, by name.
struct Call {
  const c10::IValue& operator[](const char* name) const {
    return values.at(op.schema().argumentIndexWithName(name).value_or(-1));
  }
  const c10::OperatorHandle& op;
  torch::jit::Stack values;
};

Call take_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  ++PretendGpu::calls[op.schema().name()];
  return {op, std::exchange(*stack, {})};
}

std::vector<int64_t> read_offsets(const c10::IValue& offsets, const c10::IValue& longest) {
  const at::Tensor& values = offsets.toTensor();
  TORCH_CHECK(values.scalar_type() == at::kInt && values.diff().max().item<int64_t>() == longest.toInt());
  return to_vector<int64_t>(values.to(at::kLong));
}

// Flash and efficient attention, with the demands that LibTorch's source makes and the plain form's arithmetic. So it
// tests how they are called, and nothing about them.
void attend(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Call call = take_call(op, stack);
  const bool flash = op.schema().name().find("flash") != std::string::npos;
  const at::Tensor query = call["query"].toTensor();
  TORCH_CHECK(flash ? query.dim() == 3 : query.dim() == 4 && query.size(0) == 1);
  TORCH_CHECK(query.size(-1) % 8 == 0 && query.stride(-1) == 1 && call["scale"].isNone());
  TORCH_CHECK(!flash || (pretends_ampere && query.scalar_type() != at::kFloat));
  const auto queries = read_offsets(call[flash ? "cum_seq_q" : "cu_seqlens_q"], call[flash ? "max_q" : "max_seqlen_q"]);
  const auto keys = read_offsets(call[flash ? "cum_seq_k" : "cu_seqlens_k"], call[flash ? "max_k" : "max_seqlen_k"]);
  TORCH_CHECK(flash || call["custom_mask_type"].toInt() != 1, "that mask starts from the top left");
  const bool causal = flash ? call["is_causal"].toBool() : call["custom_mask_type"].toInt() == 2;
  const int64_t heads = query.size(-2);
  const auto rows = [&](const char* name) { return call[name].toTensor().reshape({-1, heads * query.size(-1)}); };

  if (op.schema().name().ends_with("forward")) {
    TORCH_CHECK(flash || call["compute_log_sumexp"].toBool());
    const auto [out, lse] =
        ops::plain::attention(rows("query"), rows("key"), rows("value"), queries, keys, heads, causal);
    const c10::IValue rest = flash ? c10::IValue(at::Tensor()) : c10::IValue(0);
    *stack = {out.view(query.sizes()), lse.t(), at::Tensor(), at::Tensor()};
    stack->resize(op.schema().returns().size(), rest);
    return;
  }
  const at::Tensor dq = rows("query").clone(), dk = rows("key").clone(), dv = rows("value").clone();
  ops::plain::attention_backward(rows(flash ? "grad_out" : "grad_out_"), rows("query"), rows("key"), rows("value"),
                                 rows("out"), call["logsumexp"].toTensor().t(), queries, keys, heads, causal, dq, dk,
                                 dv);
  const at::IntArrayRef key_shape = call["key"].toTensor().sizes();
  *stack = {dq.view(query.sizes()), dk.view(key_shape), dv.view(key_shape)};
  stack->resize(op.schema().returns().size(), at::Tensor());
}

// The products of 16-bit factors with an fp32 result.
void multiply(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Call call = take_call(op, stack);
  const bool adds = op.schema().name() == "aten::addmm";
  const at::Tensor product =
      call[adds ? "mat1" : "self"].toTensor().to(at::kFloat).mm(call["mat2"].toTensor().to(at::kFloat));
  TORCH_CHECK(call["out_dtype"].toScalarType() == call["out"].toTensor().scalar_type());
  *stack = {call["out"].toTensor().copy_(adds ? product.add(call["self"].toTensor()) : product)};
}

}  // namespace

std::map<std::string, int64_t> PretendGpu::calls;

PretendGpu::PretendGpu(bool is_ampere)
    : usual_allocator_(c10::GetCPUAllocator()),
      operators_(MAKE_TORCH_LIBRARY_IMPL(diptych, CPU)),
      stand_ins_(MAKE_TORCH_LIBRARY_IMPL(aten, CPU)) {
  static auto* const fenced = new FencedAllocator();
  c10::SetCPUAllocator(fenced);
  at::globalContext().setUserEnabledMkldnn(false);  // It needs the usual allocator.
  pretends_ampere = is_ampere;
  calls.clear();
  // Where there is no CUDA form, that leads to the plain one, as on a GPU.
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (name.name.starts_with("diptych::")) {
      operators_.impl(name.name.c_str(), torch::CppFunction::makeFromBoxedFunction<run_cuda_form>());
    }
  }
  for (const char* name : {"_flash_attention_forward", "_flash_attention_backward", "_efficient_attention_forward",
                           "_efficient_attention_backward"}) {
    stand_ins_.impl(name, torch::CppFunction::makeFromBoxedFunction<attend>());
  }
  for (const char* name : {"mm.dtype_out", "addmm.dtype_out"}) {
    stand_ins_.impl(name, torch::CppFunction::makeFromBoxedFunction<multiply>());
  }
}

PretendGpu::~PretendGpu() {
  at::globalContext().setUserEnabledMkldnn(true);
  c10::SetCPUAllocator(usual_allocator_);
}

}  // namespace testing
}  // namespace diptych
