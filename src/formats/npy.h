#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// NumPy's file format.
namespace diptych {

// What stands before the rows of a float32 matrix. Its size is fixed, so the number of rows can be filled in last.
constexpr size_t kNpyHeaderBytes = 128;
std::string npy_header(int64_t rows, int64_t columns, std::string_view type = "<f4");

// The rows and columns of a whole file that has that header. Empty for any other.
std::optional<std::array<int64_t, 2>> npy_matrix_shape(std::string_view file);

// Which of the `count` numbers in a file are not zero, whatever their type.
std::vector<bool> read_npy_flags(std::string_view file, size_t count);

// The entries of a file of the type `u8,u8`.
std::vector<std::array<uint64_t, 2>> read_npy_pairs(std::string_view file);

}  // namespace diptych
