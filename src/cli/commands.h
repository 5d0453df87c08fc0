#pragma once

#include <span>
#include <string>

// Each command turns its arguments into typed options and calls the library.
namespace diptych::cli {

void run_train(std::span<const std::string> arguments);
void run_eval(std::span<const std::string> arguments);
void run_classify(std::span<const std::string> arguments);
void run_search(std::span<const std::string> arguments);
void run_serve(std::span<const std::string> arguments);
void run_cache(std::span<const std::string> arguments);
void run_data_check(std::span<const std::string> arguments);
void run_data_pack(std::span<const std::string> arguments);
void run_data_score(std::span<const std::string> arguments);
void run_data_duplicates(std::span<const std::string> arguments);
void run_report(std::span<const std::string> arguments);
void run_completion(std::span<const std::string> arguments);
void run_caption(std::span<const std::string> arguments);
void run_export(std::span<const std::string> arguments);
void run_embed(std::span<const std::string> arguments);
void run_tokenize(std::span<const std::string> arguments);
void run_models(std::span<const std::string> arguments);
void run_doctor(std::span<const std::string> arguments);
void run_bench(std::span<const std::string> arguments);

// The whole program: runs the command that `arguments` name, reports any failure, and returns the exit status.
int run_program(std::span<const std::string> arguments);

}  // namespace diptych::cli
