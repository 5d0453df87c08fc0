#pragma once

#include "text/saved_tokenizer.h"

// Tokenizer files for programs that have only Hugging Face's `tokenizers`. They read `tokenizer.json`, which then
// cleans and frames a text as the model needs, and they pad with the `pad_token` of the settings.
namespace diptych {

TokenizerFiles standalone_tokenizer(const TokenizerFiles& files, const TokenizerOptions& options);
TokenizerFiles standalone_clip_tokenizer(int64_t context_length);

}  // namespace diptych
