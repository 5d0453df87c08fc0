// Prints the embedding of an image: embed_image MODEL PRETRAINED IMAGE
#include <diptych/diptych.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: embed_image MODEL PRETRAINED IMAGE\n";
    return 2;
  }
  try {
    const diptych::Model model = diptych::Model::load(argv[1], argv[2]);
    const std::vector<float> embedding = model.encode_images({argv[3]})[0];
    for (const float value : embedding) std::cout << value << '\n';
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
