#pragma once

#include <span>
#include <string>

// Each command turns its arguments into typed options and calls the library.
namespace diptych::cli {

void run_train(std::span<const std::string> arguments);
void run_eval(std::span<const std::string> arguments);
void run_embed(std::span<const std::string> arguments);
void run_tokenize(std::span<const std::string> arguments);
void run_models(std::span<const std::string> arguments);

}  // namespace diptych::cli
