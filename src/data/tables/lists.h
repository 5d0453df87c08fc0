#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

// Files with one entry a line, typed by hand or saved from a spreadsheet. Blank lines, and the quotes and empty cells
// that a spreadsheet adds, do not count. A file with no entry is an error.
namespace diptych {

std::vector<std::string> read_list(const std::string& path, const std::string& encoding = {});

// Prompts with `{}` for a class's name. An empty path means ImageNet's 80.
std::vector<std::string> read_templates(const std::string& path, const std::string& encoding = {});

// A heading such as `labels` is left out with what stands above it, and picks its column of a
// table. One that may be a class, such as `label`, is left out only if that gives the `count` that is expected.
std::vector<std::string> read_class_names(const std::string& path, std::optional<size_t> count = std::nullopt,
                                          const std::string& encoding = {});

// `a,b,"c, d"`, or the path of a file of class names. One line of such a file may hold them all.
std::vector<std::string> read_labels(const std::string& list_or_path, const std::string& encoding = {});

// The list that `data pack` wrote for these shards. Empty if there is none.
constexpr const char* kClassNamesFile = "classnames.txt";
std::vector<std::string> class_names_beside(std::span<const std::string> shards);

}  // namespace diptych
