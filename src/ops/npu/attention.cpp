#include "ops/attention.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "ops/npu/vendor.h"

namespace diptych::ops::npu {
namespace {

const VendorOperator vendor_attention_forward("npu::npu_fusion_attention");
const VendorOperator vendor_attention_backward("npu::npu_fusion_attention_grad");

// The vendor's limits for one call.
constexpr size_t kMostSequences = 1024;
constexpr int64_t kMostRows = 1'000'000;
constexpr int64_t kMostHeads = 256;
constexpr int64_t kWidestHead = 768;

constexpr int64_t kRightDownCausal = 3;  // Lines the mask up at each sequence's end, as our layout does.
constexpr int64_t kMaskSide = 2048;      // In that mode, whatever the lengths.

bool fits(const at::Tensor& q, int64_t heads) { return heads <= kMostHeads && q.size(1) / heads <= kWidestHead; }

// True hides a key. Without a mask, the causal modes silently attend to everything.
at::Tensor causal_mask(const at::Tensor& like) {
  // Never freed, since the vendor's runtime is shut down before static objects are.
  thread_local auto* mask = new at::Tensor();
  if (!mask->defined() || mask->device() != like.device())
    *mask = like.new_ones({kMaskSide, kMaskSide}, at::kBool).triu(1);
  return *mask;
}

// Neighbouring sequences, on the side of the queries or of the keys.
class Run {
 public:
  explicit Run(at::IntArrayRef offsets) : offsets_(offsets) {}

  at::Tensor of(const at::Tensor& rows) const { return rows.slice(0, offsets_.front(), offsets_.back()); }

  // The vendor's lengths are running totals with no leading 0.
  std::vector<int64_t> ends() const {
    std::vector<int64_t> ends;
    for (const int64_t offset : offsets_.slice(1)) ends.push_back(offset - offsets_.front());
    return ends;
  }

 private:
  at::IntArrayRef offsets_;
};

// Calls `work(queries, keys, arguments)` for as many sequences at a time as the vendor takes, with the arguments that
// the forward and the backward operator share.
template <class Work>
void for_each_run(const Qkv& x, at::IntArrayRef query_offsets, at::IntArrayRef key_offsets, int64_t heads, bool causal,
                  const Work& work) {
  for (size_t first = 0, end = 1; end < key_offsets.size(); first = end++) {
    while (end + 1 < key_offsets.size() && end - first < kMostSequences &&
           std::max(key_offsets[end + 1] - key_offsets[first], query_offsets[end + 1] - query_offsets[first]) <=
               kMostRows) {
      ++end;
    }
    const Run queries(query_offsets.slice(first, end - first + 1)), keys(key_offsets.slice(first, end - first + 1));
    VendorOperator::Arguments arguments{{"query", queries.of(x.q).unflatten(1, {heads, -1})},
                                        {"key", keys.of(x.k).unflatten(1, {heads, -1})},
                                        {"value", keys.of(x.v).unflatten(1, {heads, -1})},
                                        {"head_num", heads},
                                        {"input_layout", "TND"},
                                        {"actual_seq_qlen", queries.ends()},
                                        {"actual_seq_kvlen", keys.ends()}};
    if (causal) arguments.insert({{"atten_mask", causal_mask(x.q)}, {"sparse_mode", kRightDownCausal}});
    work(queries, keys, arguments);
  }
}

// The vendor's default is 1.
double scale_for(const at::Tensor& q, int64_t heads) { return std::sqrt(static_cast<double>(heads) / q.size(1)); }

at::Tensor joined(const std::vector<at::Tensor>& parts, int64_t dim) {
  return parts.size() == 1 ? parts[0] : at::cat(parts, dim);
}

// In place of the log it keeps the vendor's maxima and sums, [2, queries, heads, 8]. Within a run they are not in the
// order that this shape suggests, so a run's part is only ever taken whole.
std::tuple<at::Tensor, at::Tensor> fused_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                                   at::IntArrayRef query_offsets, at::IntArrayRef key_offsets,
                                                   int64_t heads, bool causal) {
  if (!fits(q, heads)) return plain::attention(q, k, v, query_offsets, key_offsets, heads, causal);
  std::vector<at::Tensor> outputs, statistics;
  for_each_run({q, k, v}, query_offsets, key_offsets, heads, causal,
               [&](Run, Run, VendorOperator::Arguments arguments) {
                 arguments["scale"] = scale_for(q, heads);
                 const std::vector<c10::IValue> results = vendor_attention_forward(std::move(arguments));
                 outputs.push_back(results[0].toTensor().flatten(1));
                 statistics.push_back(at::stack({results[1].toTensor(), results[2].toTensor()}));
               });
  return {joined(outputs, 0), joined(statistics, 1)};
}

void fused_attention_backward(const at::Tensor& dout, const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                              const at::Tensor& out, const at::Tensor& lse, at::IntArrayRef query_offsets,
                              at::IntArrayRef key_offsets, int64_t heads, bool causal, const at::Tensor& dq,
                              const at::Tensor& dk, const at::Tensor& dv) {
  if (!fits(q, heads)) {
    plain::attention_backward(dout, q, k, v, out, lse, query_offsets, key_offsets, heads, causal, dq, dk, dv);
    return;
  }
  const auto back = [&](Run queries, Run keys, VendorOperator::Arguments arguments) {
    arguments.insert({{"dy", queries.of(dout).unflatten(1, {heads, -1})},
                      {"attention_in", queries.of(out).unflatten(1, {heads, -1})},
                      {"softmax_max", queries.of(lse[0])},
                      {"softmax_sum", queries.of(lse[1])},
                      {"softmax_in", q.new_empty(0)},
                      {"scale_value", scale_for(q, heads)}});
    const std::vector<c10::IValue> grads = vendor_attention_backward(std::move(arguments));
    queries.of(dq).copy_(grads[0].toTensor().flatten(1));
    keys.of(dk).copy_(grads[1].toTensor().flatten(1));
    keys.of(dv).copy_(grads[2].toTensor().flatten(1));
  };
  for_each_run({q, k, v}, query_offsets, key_offsets, heads, causal, back);
}

}  // namespace

void register_attention(torch::Library& library) {
  if (!vendor_attention_forward.is_present() || !vendor_attention_backward.is_present()) return;
  library.impl("attention", TORCH_FN(fused_attention));
  library.impl("attention_backward", TORCH_FN(fused_attention_backward));
}

}  // namespace diptych::ops::npu
