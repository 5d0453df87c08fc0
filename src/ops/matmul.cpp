#include "ops/matmul.h"

#include <ATen/ops/add.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include "ops/dispatch.h"

namespace diptych::ops {

const Operator<plain::matmul> matmul_op("matmul");

void matmul_into(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, const at::Tensor& start) {
  TORCH_CHECK(a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0) && out.sizes().equals({a.size(0), b.size(1)}) &&
                  (!start.defined() || start.is_same(out) || start.sizes().equals({b.size(1)})),
              "matmul expects [rows, columns] = [rows, depth] * [depth, columns], and got ", out.sizes(), " = ",
              a.sizes(), " * ", b.sizes());
  matmul_op(out, a, b, if_defined(start));
}

at::Tensor matmul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  at::Tensor out = a.new_empty({a.size(0), b.size(1)});
  matmul_into(out, a, b, bias);
  return out;
}

void plain::matmul(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
                   const std::optional<at::Tensor>& start) {
  at::Tensor result = out;
  const at::Tensor right = b.to(a.scalar_type());
  if (out.scalar_type() != a.scalar_type()) {
    start ? at::add_out(result, *start, a.mm(right)) : out.copy_(a.mm(right));
  } else if (start) {
    at::addmm_out(result, start->to(out.scalar_type()), a, right);
  } else {
    at::mm_out(result, a, right);
  }
}

}  // namespace diptych::ops
