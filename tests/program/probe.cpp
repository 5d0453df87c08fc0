// Shows the Python tests what no command prints. Takes one JSON request as its argument.
#include <iostream>

#include "data/datasets.h"
#include "diptych/diptych.h"
#include "image/augment.h"
#include "image/color.h"
#include "image/decode.h"
#include "image/policy.h"
#include "image/quick_augment.h"
#include "io/hub.h"
#include "models/clip/clip.h"
#include "models/vit/patch_embedding.h"
#include "pretrained/resolve.h"

namespace diptych {
namespace {

void print(const Image& image) {
  std::cout.write(reinterpret_cast<const char*>(image.pixels.data()), std::ssize(image.pixels));
}

PreprocessConfig preprocess_config(const Json& request) {
  PreprocessConfig config = parse_preprocess_config(request.at("config"), {request.at("width"), request.at("height")});
  config.crop_fraction = request.value("crop_fraction", 1.0);
  return config;
}

Image read_image(const Json& request) {
  return decode_image(read_file(request.at("file").get<std::string>()), PixelMode::kRaw);
}

// Calls `draw` with the random numbers of each of `count` samples.
void for_each_sample(const Json& request, const std::function<void(Random&)>& draw) {
  for (int64_t i = 0; i < request.at("count"); ++i) {
    Random random(Draw::kAugmentation, {i});
    draw(random);
  }
}

void print_pixels(const Json& request) {
  const PreprocessConfig config = preprocess_config(request);
  const PixelMode mode = request.at("raw").get<bool>() ? PixelMode::kRaw : PixelMode::kAsSeen;
  for (const std::string path : request.at("files")) print(preprocess(decode_image(read_file(path), mode), config));
}

void print_color(const Json& request) {
  const std::map<std::string, void (*)(Image&, float)> adjustments{{"brightness", adjust_brightness},
                                                                   {"contrast", adjust_contrast},
                                                                   {"saturation", adjust_saturation},
                                                                   {"hue", adjust_hue}};
  Image image = read_image(request);
  adjustments.at(request.at("change"))(image, request.at("amount"));
  print(image);
}

void print_crops(const Json& request) {
  Json crops;
  for_each_sample(request, [&](Random& random) {
    const Rect crop = random_crop({request.at("width"), request.at("height")}, {.scale = request.at("scale")}, random);
    crops.push_back({crop.top, crop.left, crop.height, crop.width});
  });
  std::cout << crops;
}

void print_parts(const Json& request) {
  const std::string bytes = read_file(request.at("file").get<std::string>());
  for (const Json& box : request.at("boxes")) {
    const Rect part{box[0], box[1], box[2], box[3]};
    const Image image = decode_part(bytes, PixelMode::kAsSeen, [&](Size /*size*/) { return part; });
    print(to_rgb(resize(image, image.bounds(), image.size(), part, Filter::kNearest)));
  }
}

// For each file: the crop and whether it is mirrored, in five int32, and the pixels.
void print_quick_crops(const Json& request) {
  const PreprocessConfig model{.size = {request.at("width"), request.at("height")}};
  const AugmentConfig config{.scale = request.at("scale"), .flip_prob = request.at("hflip")};
  int64_t number = 0;
  for (const std::string path : request.at("files")) {
    const std::string bytes = read_file(path);
    Random random(Draw::kAugmentation, {number++}), same = random;
    const auto [crop, filter, mirrored] =
        draw_framing(decode_image(bytes, PixelMode::kAsSeen).size(), model, config, same);
    const std::array<int32_t, 5> framing{crop.left, crop.top, crop.width, crop.height, mirrored};
    std::cout.write(reinterpret_cast<const char*>(framing.data()), sizeof(framing));
    Image image(model.size.width, model.size.height, ColorModel::kRgb);
    quick_augment(bytes, model, config, random, image.pixels);
    print(image);
  }
}

void print_edited(const Json& request) {
  const Image image = read_image(request);
  for (const Json& edit : request.at("edits")) {
    Image edited = image;
    apply_edit(edited, {edit[0].get_ref<const std::string&>(), edit[1], edit[2],
                        edit[3] == "bilinear" ? Filter::kBilinear : Filter::kBicubic, request.at("fill")});
    print(edited);
  }
}

// A line for each sample.
void print_choices(const Json& request) {
  const Policy policy(request.at("policy").get<std::string>());
  for_each_sample(request, [&](Random& random) {
    for (const Edit& edit : policy.draw({}, random)) std::cout << edit.operation << ' ' << edit.magnitude << ' ';
    std::cout << '\n';
  });
}

void print_augmented(const Json& request) {
  const Image image = read_image(request);
  const PreprocessConfig model = preprocess_config(request);
  const AugmentConfig config{.scale = {1, 1},
                             .ratio = {1, 1},
                             .color_jitter = {0.4, 0.4, 0.4},
                             .color_jitter_prob = 1,
                             .use_model_interpolation = true,
                             .flip_prob = request.at("hflip"),
                             .policy = std::make_shared<Policy>(request.at("policy").get<std::string>())};
  for_each_sample(request, [&](Random& random) { print(augment(image, model, config, random)); });
}

// Images of floats, which are NaN where nothing is erased.
void print_erased(const Json& request) {
  const PreprocessConfig model = preprocess_config(request);
  const AugmentConfig config{.erase_prob = request.at("probability"),
                             .erase_count = request.at("boxes"),
                             .erase_mode = from_name(kEraseModeNames, request.at("mode").get<std::string>())};
  for_each_sample(request, [&](Random& random) {
    std::vector<float> image(size_t{3} * model.size.width * model.size.height, NAN);
    for (const auto& [box, values] : random_erasures(model, config, random)) {
      for (int64_t y = 0; y < box.height; ++y) {
        std::copy_n(&values[y * box.width * 3], box.width * 3,
                    &image[((box.top + y) * model.size.width + box.left) * 3]);
      }
    }
    std::cout.write(reinterpret_cast<const char*>(image.data()), std::ssize(image) * sizeof(float));
  });
}

void print_models(const Json& request) {
  Json models;
  for (const Json& pair : request.at("models")) {
    Clip model(describe_model({.model = pair[0], .pretrained = pair[1]}), Runtime());
    const ClipConfig& config = model.config();
    const auto describe = [](const TransformerConfig& tower) {
      return Json{tower.heads, tower.gelu == Gelu::kRelu ? "relu" : to_name(kGeluNames, tower.gelu), tower.norm_eps};
    };
    const Json image = config.image->describe();
    const std::optional<TransformerConfig> blocks = config.image_outline().transformer;
    Json shapes;
    for (const auto& parameter : model.store().all()) shapes.push_back({parameter->name(), parameter->shape()});
    models.push_back({{"parameters", shapes},
                      {"image", blocks ? describe(*blocks) : image["model_args"]},
                      {"text", describe(config.text.transformer)},
                      {"preprocess", preprocess_json(model.description().preprocess)}});
  }
  std::cout << models;
}

// For each step on a table of one batch, the patches that each image keeps, by its name.
void print_kept_patches(const Json& request) {
  const std::unique_ptr<Source> pairs = open_pairs({.address = request.at("table")});
  Json steps;
  for (int64_t step = 0; step < request.at("steps"); ++step) {
    Loader loader(*pairs, {.batch_size = pairs->size().value_or(0)},
                  EpochPlan{.shuffle = {.epoch = step}, .batches = 1});
    const Batch batch = loader.next().value_or(Batch());
    for (int64_t i = 0; i < batch.size(); ++i) {
      steps[step][batch.names[i]] =
          draw_kept_patches(request.at("patches"), request.at("rate"), Random(Draw::kPatchDropout, {0, step, i}));
    }
  }
  std::cout << steps;
}

void print_fetched(const Json& request) {
  std::cout << Json(HubRepo(request.at("repo")).fetch(request.at("file")).value_or("").string());
}

void print_public_api(const Json& request) {
  const Model model = Model::load(request.at("model"), request.at("pretrained"));
  std::cout << Json{{"ids", model.tokenize(request.at("texts")[0].get<std::string>())},
                    {"texts", model.encode_texts(request.at("texts"))},
                    {"images", model.encode_images(request.at("images"))}};
}

}  // namespace
}  // namespace diptych

int main(int argc, char** argv) try {
  using namespace diptych;
  const std::map<std::string, void (*)(const Json&)> commands{
      {"pixels", print_pixels},       {"color", print_color},   {"crops", print_crops},
      {"models", print_models},       {"fetch", print_fetched}, {"api", print_public_api},
      {"parts", print_parts},         {"edited", print_edited}, {"choices", print_choices},
      {"augmented", print_augmented}, {"erased", print_erased}, {"kept", print_kept_patches},
      {"quick", print_quick_crops}};
  const Json request = parse_json(argv[argc - 1]);
  commands.at(request.at("command"))(request);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
