#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"
#include "data/texts.h"
#include "pretrained/resolve.h"

namespace diptych::cli {

void run_tokenize(std::span<const std::string> arguments) {
  ModelRequest model;
  std::string texts;
  TableOptions table;
  Flags flags("tokenize", "Prints one JSON array of token ids for each line, unpadded and cut to the context length.",
              "diptych tokenize --texts captions.txt");
  flags.section("Data");
  add_texts_flags(flags, texts, table);
  add_model_name_flags(flags, model);
  if (!flags.parse(arguments)) return;

  if (texts.empty()) fail_usage("give --texts");
  const Tokenizer tokenizer = tokenizer_for(model);
  const Texts all(texts, table);
  for (Texts::Reader reader(all); reader.has_more();) print_line('[' + join(tokenizer.encode(reader.next())) + ']');
}

}  // namespace diptych::cli
