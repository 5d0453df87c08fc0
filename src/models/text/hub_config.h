#pragma once

#include "models/fields.h"
#include "models/text/config.h"
#include "nn/drop_rates.h"

namespace diptych {

// diptych's own key of `text_cfg`. It holds the `config.json` of `hf_model_name`, so a checkpoint needs no other file.
constexpr const char* kHubConfigKey = "hf_config";

// From a `text_cfg` with an `hf_model_name`, all but the tokenizer. `drops` gets what training drops.
TextConfig parse_hub_text(Fields& text_cfg, int64_t embed_dim, DropRates& drops);

}  // namespace diptych
