// Every test starts from the same state of LibTorch's generator, whichever tests have run before it.

#include <ATen/Context.h>
#include <gtest/gtest.h>

namespace diptych::testing {
namespace {

class Seeder : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& /*test*/) override { at::manual_seed(0); }
};

[[maybe_unused]] const bool is_added = (::testing::UnitTest::GetInstance()->listeners().Append(new Seeder), true);

}  // namespace
}  // namespace diptych::testing
