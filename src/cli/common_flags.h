#pragma once

#include "api/inference.h"
#include "cli/flags.h"
#include "data/collection.h"

// Flags that several commands share. The targets must outlive `flags`.
namespace diptych::cli {

// Takes None for an empty name, as params.txt spells it.
void add_name_flag(Flags& flags, const char* flag, std::string& name, const char* help);

void add_model_name_flags(Flags& flags, ModelRequest& model);

// The activation and the preprocessing.
void add_model_change_flags(Flags& flags, ModelRequest& model);

// Where images are named without a flag, --force-image-size must take only one word.
void add_image_size_flag(Flags& flags, ModelRequest& model, Flags::Arity arity = Flags::Arity::kOneOrMore);

// That, and --force-context-length.
void add_size_flags(Flags& flags, ModelRequest& model);

void add_runtime_flags(Flags& flags, RuntimeOptions& runtime, LoaderOptions& loader);

// The model's name and changes, and how it is run.
void add_model_flags(Flags& flags, ModelRequest& model, RuntimeOptions& runtime, LoaderOptions& loader);

void add_rank_flags(Flags& flags, LaunchOptions& launch);

// Those, and how the ranks use devices.
void add_launch_flags(Flags& flags, LaunchOptions& launch, RuntimeOptions& runtime);
void add_table_flags(Flags& flags, TableOptions& table);

// --texts, and how it and other tables are read.
void add_texts_flags(Flags& flags, std::string& texts, TableOptions& table);

// What the `data` commands read: only its images, or their captions or labels too.
void add_source_flags(Flags& flags, CollectionOptions& options);
void add_collection_flags(Flags& flags, CollectionOptions& options);
void add_workers_flag(Flags& flags, CollectionOptions& options);

void add_label_flag(Flags& flags, TableOptions& table);
void add_crop_flag(Flags& flags, ClassifierChanges& changes);

// --val-data, and how data is read.
void add_validation_flags(Flags& flags, PairsSpec& data);

// The evaluation sets that open_clip has, and how pairs are read.
void add_eval_flags(Flags& flags, EvalSets& sets);

}  // namespace diptych::cli
