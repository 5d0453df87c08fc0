#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace diptych {

// A parameter's gradient, which lies in a flat buffer. Everything that adds to it goes through this class, in place.
class Gradient {
 public:
  explicit Gradient(at::Tensor sum = {}) : sum_(std::move(sum)) {}

  // Starts again in other memory, or if that is undefined has none.
  void move_to(at::Tensor sum) {
    sum_ = std::move(sum);
    clear();
  }

  // What has been added since `clear`, for reading or for adding more in place.
  const at::Tensor& sum();

  void clear() { is_stale_ = true; }
  void add(const at::Tensor& grad);

  // Adds left * right to the rows of the gradient, as a matrix, from `first_row` on.
  void add_product(const at::Tensor& left, const at::Tensor& right, int64_t first_row = 0);

  // Says that this backward pass will add no more, so that the all-reduce can start early. Never required.
  void finish();
  void on_finish(std::function<void()> callback) { on_finish_ = std::move(callback); }  // It is called once.

  // While it is being reduced, any use is an error.
  void set_in_flight(bool is_in_flight) { is_in_flight_ = is_in_flight; }

 private:
  bool claim_if_stale();

  at::Tensor sum_;
  bool is_stale_ = true;  // The first write overwrites, which saves a pass to zero the buffer and one to read it.
  bool is_in_flight_ = false;
  std::function<void()> on_finish_;
};

}  // namespace diptych
