#pragma once

#include "io/file.h"
#include "models/request.h"

namespace diptych {

struct ExportOptions {
  ModelRequest model;
  fs::path output;
  std::optional<double> blend;  // The share of the model's own weights. The rest is those that it started from.
  std::string start;            // Where those are, if not where the checkpoint says.
};

// Writes a folder that open_clip loads as `local-dir:`.
void export_model(const ExportOptions& options);

}  // namespace diptych
