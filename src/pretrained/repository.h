#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "base/json.h"
#include "io/hub.h"
#include "models/classifier/config.h"
#include "text/saved_tokenizer.h"

namespace diptych {

// What a file says about a CLIP model, in open_clip's terms, or about a classifier.
struct StoredConfig {
  Json model_cfg;
  Json preprocess_cfg = Json::object();
  std::optional<ClassifierConfig> classifier;
  bool has_any_size = false;  // DINOv2 in Transformers resizes its positions to the image as it runs, and not smoothly.

  bool empty() const { return model_cfg.is_null() && !classifier; }
};

// Reads an `open_clip_config.json`, a bare open_clip model config, or the `config.json` of timm or of Transformers.
StoredConfig read_config_file(const fs::path& path);

// A model's files, in a folder or on the Hugging Face Hub, laid out by open_clip, Transformers,
// sentence-transformers or timm.
class Repository {
 public:
  explicit Repository(const fs::path& folder);
  Repository(const std::string& hub_id, const fs::path& cache_dir);

  // As Transformers takes a name: a folder if there is one, and else a repository.
  static Repository named(const std::string& name, const fs::path& cache_dir);

  // The folder of a `config.json` that Transformers has written. Empty for any other file.
  static std::optional<Repository> around_config(const fs::path& file);

  // As `--model` takes it: `hf-hub:REPO`, or an absolute path.
  std::string address() const { return hub_ ? "hf-hub:" + name_ : fs::absolute(name_).lexically_normal().string(); }

  bool is_folder_with_tokenizer() const {
    return !hub_ && fs::exists(fs::path(name_) / subfolder_ / SavedTokenizer::kSettingsFile);
  }

  // Each fails if there is none.
  TokenizerFiles tokenizer_files();
  StoredConfig config(bool with_processor = true);
  Json transformers_config();  // Its `config.json`, as it is.
  std::vector<fs::path> weight_files();

  // After `config`. Fails if Transformers' tokenizer would give other ids than diptych's, and it `is_needed`.
  void check_tokenizer(bool is_needed);

  static bool has_config(const fs::path& folder);

  // Whether `file` has a name under which a repository keeps its weights, and has a config beside it.
  static bool is_weight_file(const fs::path& file);

 private:
  struct Processor {
    std::string file;
    Json settings;
  };

  std::optional<fs::path> find(const std::string& filename);
  std::optional<fs::path> find_config();
  std::optional<Processor> find_processor();
  bool enter_wrapped_model();  // Returns whether that changed the subfolder.
  std::string with_class(const std::string& settings);
  std::string with_older_files(const std::string& settings);
  [[noreturn]] void fail_missing(const std::string& what) const;

  std::string name_;
  std::optional<HubRepo> hub_;
  std::string subfolder_;  // With its slash.
  bool has_entered_ = false;
  bool ignores_open_clip_ = false;
  Json transformers_config_;
};

}  // namespace diptych
