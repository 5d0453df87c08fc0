#pragma once

#include <span>

#include "data/shards/parser.h"
#include "formats/parquet.h"

// Parquet files with the images inside, as Hugging Face and img2dataset write them. They are read as shards are.
namespace diptych {

// Puts the titles that `file` has for the wanted columns into `options`, so that all files of a set are read alike.
void settle_columns(const std::string& file, ReadOptions& options);

// These take options that are settled.
std::unique_ptr<ShardParser> open_parquet_parser(const std::string& file, const ReadOptions& options);

// Without reading the images. Empty if a row may lack its own.
std::optional<int64_t> count_parquet_samples(const std::string& file, const ReadOptions& options);

// In the metadata's order, or else the labels that occur, sorted.
Strings parquet_class_names(std::span<const std::string> files, const ReadOptions& options);

}  // namespace diptych
