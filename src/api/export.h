#pragma once

#include "io/file.h"
#include "pretrained/request.h"

namespace diptych {

enum class ExportFormat : uint8_t { kOpenClip, kTransformers };
inline constexpr Names<ExportFormat, 2> kExportFormatNames{
    {{"open_clip", ExportFormat::kOpenClip}, {"transformers", ExportFormat::kTransformers}}};

struct ExportOptions {
  ModelRequest model;
  fs::path output;
  std::optional<ExportFormat> format;  // By default open_clip's for CLIP, and Transformers' for a classifier.
  std::optional<double> blend;         // The share of the model's own weights. The rest is those that it started from.
  std::string start;                   // Where those are, if not where the checkpoint says.
};

// Writes a folder that open_clip loads as `local-dir:`, or Transformers with `from_pretrained`.
void export_model(const ExportOptions& options);

}  // namespace diptych
