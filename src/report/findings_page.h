#pragma once

#include "base/json.h"
#include "image/decode.h"
#include "io/file.h"
#include "report/findings.h"

namespace diptych::report {

// The `metrics`; for each set of classes their accuracies, the confusion matrix and the most confident mistakes; and
// for retrieval the worst queries with what they found. The pictures are read again.
void write_findings_page(const fs::path& path, std::string_view title, const Json& metrics, const Findings& findings,
                         PixelMode mode);

}  // namespace diptych::report
