#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace diptych::testing {

// Runs a test once for each instruction set that is compiled in and that this machine has.
class OnEachInstructionSet : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace diptych::testing

#define ON_EACH_INSTRUCTION_SET(suite)                                                          \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& test) { return hwy::TargetName(test.param); })
