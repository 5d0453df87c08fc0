#pragma once

#include "data/source.h"

// What is done with the samples of any source.
namespace diptych {

std::string read_bytes(EncodedImage image);

// For messages: its name, after the table and line that list it.
std::string place_of(const Sample& sample);

// A number that changes when `parts` do. It is stored, so it is the same in every release.
int64_t digest_of(std::initializer_list<std::string_view> parts);

// Changes whenever the file is written, moved or replaced. Empty if there is no such file.
std::string stamp_of(const std::string& path);

// The samples of `source` in their stored order, each with a digest of its image in the place of its label. For a
// file, its stamp stands in for its bytes. If there is a `keeps`, it sees every sample, one at a time and on any
// thread, and chooses those that are given.
std::unique_ptr<Source> with_digests(const Source& source, std::function<bool(const Sample&)> keeps = nullptr);

}  // namespace diptych
