// Shows the Python tests what no command prints. Takes one JSON request as its argument.
#include <iostream>

#include "diptych/diptych.h"
#include "image/color.h"
#include "io/hub.h"
#include "models/clip.h"

namespace diptych {
namespace {

void print(const Image& image) {
  std::cout.write(reinterpret_cast<const char*>(image.pixels.data()), std::ssize(image.pixels));
}

void print_pixels(const Json& request) {
  const PreprocessConfig config =
      parse_preprocess_config(request.at("config"), {request.at("width"), request.at("height")});
  const PixelMode mode = request.at("raw").get<bool>() ? PixelMode::kRaw : PixelMode::kAsSeen;
  for (const std::string path : request.at("files")) print(preprocess(decode_image(read_file(path), mode), config));
}

void print_color(const Json& request) {
  const std::map<std::string, void (*)(Image&, float)> adjustments{{"brightness", adjust_brightness},
                                                                   {"contrast", adjust_contrast},
                                                                   {"saturation", adjust_saturation},
                                                                   {"hue", adjust_hue}};
  Image image = decode_image(read_file(request.at("file").get<std::string>()), PixelMode::kRaw);
  adjustments.at(request.at("change"))(image, request.at("amount"));
  print(image);
}

void print_crops(const Json& request) {
  Json crops;
  for (int64_t i = 0; i < request.at("count"); ++i) {
    Random random(Draw::kAugmentation, {i});
    const Rect crop = random_crop({request.at("width"), request.at("height")}, {.scale = request.at("scale")}, random);
    crops.push_back({crop.top, crop.left, crop.height, crop.width});
  }
  std::cout << crops;
}

void print_models(const Json& request) {
  Json models;
  for (const Json& pair : request.at("models")) {
    Clip model(describe_model({.model = pair[0], .pretrained = pair[1]}), Runtime());
    const ClipConfig& config = model.description().config;
    Json shapes;
    for (const auto& parameter : model.parameters().all()) shapes.push_back({parameter->name(), parameter->shape()});
    models.push_back({{"parameters", shapes},
                      {"heads", {config.vision.transformer.heads, config.text.transformer.heads}},
                      {"quick_gelu", config.vision.transformer.quick_gelu && config.text.transformer.quick_gelu},
                      {"preprocess", preprocess_json(model.description().preprocess)}});
  }
  std::cout << models;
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
  const std::map<std::string, void (*)(const Json&)> commands{{"pixels", print_pixels}, {"color", print_color},
                                                              {"crops", print_crops},   {"models", print_models},
                                                              {"fetch", print_fetched}, {"api", print_public_api}};
  const Json request = parse_json(argv[argc - 1]);
  commands.at(request.at("command"))(request);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
