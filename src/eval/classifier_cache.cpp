
#include "base/log.h"
#include "device/transfer.h"
#include "dist/agreement.h"
#include "eval/zero_shot.h"
#include "formats/tensor_file.h"
#include "io/digest.h"

namespace diptych {
namespace {

constexpr int64_t kFormatVersion = 1;

// Hashes tokens and not words, so that a correction to the tokenizer cannot bring back an old result.
std::string key_of(const Clip& model, const Prompts& prompts) {
  const Runtime& runtime = model.runtime();
  const TextConfig& text_config = model.config().text;
  const TransformerConfig& tower = text_config.transformer;
  Sha256 hash;
  hash.add(concat(precision_in_keys(runtime), " ", c10::DeviceTypeName(runtime.device.type()), " ", tower.heads, " ",
                  python_repr(tower.norm_eps), " ", static_cast<int>(tower.gelu), " ", prompts.class_names.size(), " ",
                  prompts.templates.size(), "\n"));
  if (const std::optional<HubTextConfig>& hub = text_config.hub) {
    hash.add(concat("hub ", static_cast<int>(hub->model), " ", static_cast<int>(hub->pool), " ", hub->padding_id, " ",
                    hub->scales_embeddings, "\n"));
  } else if (text_config.pool == TextPool::kEndToken || (!text_config.causal && text_config.pool != TextPool::kLast)) {
    hash.add(concat("pool ", static_cast<int>(text_config.pool), " ", text_config.end_id, "\n"));
  }
  if (text_config.needs_padding()) {
    const PackedTokens empty = model.tokenizer().padded(model.tokenizer().encode(std::vector<std::string>(1)));
    hash.add(concat("last of ", join(empty.ids), " ", text_config.causal, "\n"));
  }
  for (const Parameter* parameter : model.text_encoder().parameters()) {
    hash.add(concat(parameter->name(), " ", join(parameter->shape()), "\n")).add(to_host(parameter->value()).bytes);
  }
  for (const std::string& name : prompts.class_names) {
    for (const std::string& text : prompts.templates) {
      std::vector<int32_t> ids = model.tokenizer().encode(fill_template(text, name));
      ids.push_back(-1);
      hash.add({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int32_t)});
    }
  }
  return hash.finish();
}

at::Tensor read_classifier(const fs::path& path, const std::string& key, at::IntArrayRef shape) {
  const Value stored = read_tensor_file(path);
  return in_context(path.string(), [&] {
    const at::Tensor classifier = to_tensor(stored.at("classifier").as<HostTensor>());
    if (stored.at("format_version").as<int64_t>() != kFormatVersion || stored.at("key").as<std::string>() != key ||
        classifier.scalar_type() != at::kFloat || classifier.sizes() != shape) {
      fail("it holds another classifier");
    }
    return classifier.clone();
  });
}

}  // namespace

std::string precision_in_keys(const Runtime& runtime) {
  const bool is_mixed = runtime.precision == Precision::kInt8 && runtime.compute_type() == at::kBFloat16;
  return concat(to_name(kPrecisionNames, runtime.precision), is_mixed ? "+bf16" : "");
}

at::Tensor cached_classifier(const Clip& model, const Prompts& prompts, const Group& group) {
  const std::string key = key_of(model, prompts);
  const fs::path path = user_cache_folder() / "diptych" / "classifiers" / concat("v", kFormatVersion, "-", key, ".pt");
  at::Tensor classifier;
  try {
    if (std::error_code ignored; fs::exists(path, ignored)) {
      classifier = read_classifier(path, key, {std::ssize(prompts.class_names), model.config().embed_dim});
    }
  } catch (const Error& error) {
    log::warning("The cached classifier is not used: ", error.what());
  }
  if (!all_reduce_or(group, !classifier.defined())) {
    log::info("Read the zero-shot classifier from ", path.string());
    return classifier.to(model.runtime().device);
  }
  classifier = build_classifier(model, prompts, group);
  if (!group.is_rank0()) return classifier;
  try {
    make_directories(path.parent_path());
    write_torch_file(
        path, Value::Dict{{"format_version", kFormatVersion}, {"key", key}, {"classifier", to_host(classifier)}});
  } catch (const Error& error) {
    log::warning("The classifier is not cached: ", error.what(), ". XDG_CACHE_HOME names another folder.");
  }
  return classifier;
}

}  // namespace diptych
