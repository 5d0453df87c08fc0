#pragma once

#include "data/source.h"

// What is done with the samples of any source.
namespace diptych {

Sample sample_of(const std::string& path, int64_t label = -1);

// Its key is its path inside `folder`.
Sample sample_in_folder(const std::string& folder, const std::string& path, int64_t label = -1);

// One of its `extras->captions`, by their weights.
const std::string& draw_caption(const SampleExtras& extras, Random& random);

// Reads a sample that was deferred. If that fails, the result has a `read_error`.
Sample fetched(Sample sample);

std::string read_bytes(EncodedImage image);

// For messages: its name, after the table and line that list it.
std::string place_of(const Sample& sample);

// Changes when the image does. For a file, its stamp stands in for its bytes.
int64_t digest_of_stamp(const EncodedImage& image);

// The samples of `source` in their stored order, each with that digest as its `stamp`. If there is a
// `keeps`, it sees every sample, one at a time and on any thread, and chooses those that are given.
std::unique_ptr<Source> with_stamps(const Source& source, std::function<bool(const Sample&)> keeps = nullptr);

// The first `count` samples of a random order of `source`, as a data set of their own, which is read only in order.
std::unique_ptr<Source> random_part(const Source& source, int64_t count, int64_t seed);

}  // namespace diptych
