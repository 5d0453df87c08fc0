#include "nn/store.h"

#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include "support/bare_model.h"

namespace diptych::testing {

// Safetensors aligns a tensor to its type alone.
TEST(ParameterStore, GivesATenAlignedValuesWhereverTheFileHasThem) {
  BareModel model;
  Parameter* weight = &model.declare("weight", {3, 5}, Init::constant(0));
  const at::Tensor file = at::arange(32, at::kFloat);
  for (const int64_t offset : {1, 2, 16, 4}) {
    const at::Tensor stored = file.narrow(0, offset, 15).view({3, 5});
    model.store.load({{"weight", stored}});
    const at::Tensor value = weight->tracked();
    EXPECT_TRUE(value.equal(stored)) << offset;
    EXPECT_EQ(reinterpret_cast<uintptr_t>(value.const_data_ptr()) % 64, 0) << offset;
  }
}

}  // namespace diptych::testing
