#pragma once

#include <ostream>

#include "api/inference.h"
#include "io/file.h"
#include "models/clip/beam_search.h"
#include "report/findings.h"

// What the commands call. Each job has a source of its own.
namespace diptych {

struct EmbedOptions {
  InferenceOptions inference;
  std::vector<std::string> images;
  TableOptions table;
  std::string texts;  // A file of lines or a table, in the place of images.
  fs::path output;
  std::string backend;

  fs::path texts_file() const { return texts == "-" ? "/dev/stdin" : texts; }
};

// A quick digest of the output's path and of the inputs. It differs between ranks that have the same flags, but other
// working directories or disks of their own.
std::string outline_of(const EmbedOptions& options);

// Writes unit-length rows to `output`, an .npy file, and their names to the .txt file beside it. It goes on where an
// earlier attempt stopped, if the model and the inputs up to there are the same.
void embed(const Group& group, const EmbedOptions& options);

// Gives `take` each image's name and its caption, in the order of the input.
[[nodiscard]] Faults caption_images(const InferenceOptions& options, const std::vector<std::string>& addresses,
                                    const TableOptions& table, const SearchOptions& search,
                                    const std::function<void(const std::string&, const std::string&)>& take);

// Gives the result to `take` on the first rank. The findings last as long as that call.
void evaluate(const Group& group, const InferenceOptions& options, const EvalSets& sets, const std::string& backend,
              const std::function<void(const Json&, const report::Findings&)>& take);

enum class ExportFormat : uint8_t { kOpenClip, kTransformers, kTimm, kPeft, kOnnx };
inline constexpr Names<ExportFormat, 5> kExportFormatNames{{{"open_clip", ExportFormat::kOpenClip},
                                                            {"transformers", ExportFormat::kTransformers},
                                                            {"timm", ExportFormat::kTimm},
                                                            {"peft", ExportFormat::kPeft},
                                                            {"onnx", ExportFormat::kOnnx}}};

struct ExportOptions {
  ModelRequest model;
  fs::path output;
  std::optional<ExportFormat>
      format;                   // By default open_clip's for CLIP, and for a classifier Transformers', or else timm's.
  std::optional<double> blend;  // The share of the model's own weights. The rest is those that it started from.
  std::string start;            // Where those are, if not where the checkpoint says.
};

// Writes a folder that open_clip or timm loads as `local-dir:`, Transformers with `from_pretrained`, or ONNX runtimes.
void export_model(const ExportOptions& options);

// What `diptych models` prints.
void print_catalogue(std::ostream& out);
void print_model(std::ostream& out, const ModelRequest& request);

// Times one training step, operator by operator, on random weights, pixels and captions of a usual length.
void print_profile(std::ostream& out, const InferenceOptions& options);

// Describes the build and the devices, and checks each operator on the device of that name, or on every one. Fails
// after that if any disagreed.
void print_checkup(std::ostream& out, const std::optional<std::string>& device);

}  // namespace diptych
