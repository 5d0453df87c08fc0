#pragma once

#include "data/source.h"
#include "io/file.h"

// The binary version of CIFAR-10. Its folder stands for the training set.
namespace diptych {

constexpr const char* kCifarTestFile = "test_batch.bin";

// Whether this is that folder, or the test set's file.
bool is_cifar_address(const fs::path& address);

// Each sample has the name of its class as its caption.
std::vector<Sample> read_cifar(const fs::path& address);

}  // namespace diptych
