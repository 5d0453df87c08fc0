#include <iostream>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "io/text_file.h"
#include "models/resolve.h"

namespace diptych::cli {

void run_tokenize(std::span<const std::string> arguments) {
  ModelRequest model;
  std::string texts;
  Flags flags("tokenize", "Prints one JSON array of token ids for each line, unpadded and cut to the context length.",
              "diptych tokenize --texts captions.txt");
  flags.section("Data");
  flags.add("--texts", texts, "A file with one text a line; - is standard input");
  add_model_name_flags(flags, model);
  if (!flags.parse(arguments)) return;

  if (texts.empty()) fail_usage("give --texts");
  const Tokenizer tokenizer = tokenizer_for(model);
  for (const std::string& line : read_lines(texts)) std::cout << '[' << join(tokenizer.encode(line)) << "]\n";
}

}  // namespace diptych::cli
