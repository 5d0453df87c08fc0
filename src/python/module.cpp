// diptych._native, which python/diptych wraps. Nothing here holds the GIL while it works.
#include <ATen/ops/cat.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "api/labeller.h"
#include "api/search.h"
#include "cli/commands.h"
#include "device/runtime.h"
#include "dist/backends.h"

PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace diptych {
namespace {

namespace py = pybind11;

std::shared_ptr<c10d::Backend> make_backend_in_python(const BackendRequest& request) {
  const py::gil_scoped_acquire gil;
  try {
    const py::object backend =
        py::module_::import("diptych._program")
            .attr("make_backend")(request.name, request.device.str(), request.store, request.rank, request.ranks,
                                  request.timeout_seconds, request.groups);
    const auto held = c10::intrusive_ptr<c10d::Backend>::reclaim_copy(backend.cast<c10d::Backend*>());
    return {held.get(), [held](c10d::Backend* /*same*/) {}};  // Python shuts it down.
  } catch (const py::error_already_set& error) {
    fail("PyTorch cannot make a process group on ", request.device, ": ", std::string(py::str(error.value())));
  }
}

bool ask_python(const char* function, c10::Device device) {
  const py::gil_scoped_acquire gil;
  try {
    return py::bool_(py::module_::import("diptych._devices").attr(function)(device.str()));
  } catch (const py::error_already_set& error) {
    fail("PyTorch cannot set up ", device, ": ", std::string(py::str(error.value())));
  }
}

// A name, and the bytes of an image file unless the name is its path.
using NamedImage = std::pair<std::string, std::optional<std::string>>;

Sample as_sample(NamedImage& image) {
  auto& [name, bytes] = image;
  return {.name = name, .image = bytes ? EncodedImage(std::move(*bytes)) : FileRange{.path = name}};
}

std::vector<Sample> as_samples(std::vector<NamedImage>& images) {
  std::vector<Sample> samples(images.size());
  std::ranges::transform(images, samples.begin(), as_sample);
  return samples;
}

// Lets Ctrl-C through between batches.
void check_signals() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

Runtime runtime_for(const std::optional<std::string>& device, const std::optional<std::string>& precision) {
  RuntimeOptions runtime{.device = device};
  if (precision) runtime.precision = in_context("precision", [&] { return from_name(kPrecisionNames, *precision); });
  return choose_runtime(runtime);
}

class Model {
 public:
  Model(const ModelRequest& model, const std::optional<std::string>& device,
        const std::optional<std::string>& precision)
      : embedder_({model}, runtime_for(device, precision), Embedder::Kinds::kClipOrClassifier) {}

  py::array_t<float> encode_texts(const Strings& texts) const {
    return collect(texts.size(), [&](const auto& take) { embedder_.encode_texts(texts, take); });
  }

  py::array_t<float> encode_images(std::vector<NamedImage> images) const {
    return collect(images.size(), [&](const auto& take) { embedder_.encode_images(as_samples(images), take); });
  }

  using Guesses = std::vector<std::tuple<std::string, int64_t, float, float>>;

  std::vector<Guesses> classify(std::vector<NamedImage> images, const Strings& labels, const Strings& templates,
                                int64_t top) {
    const Labeller labeller = labellers_.make(embedder_, labels, templates, [&](std::span<const std::string> prompts) {
      std::vector<at::Tensor> rows;
      embedder_.encode_texts(prompts, [&](const at::Tensor& batch) { rows.push_back(batch); });
      check_signals();
      return at::cat(rows);
    });
    std::vector<Guesses> results;
    embedder_.encode_images(as_samples(images), [&](const at::Tensor& rows) {
      for (int64_t i = 0; i < rows.size(0); ++i) {
        results.emplace_back();
        for (const Guess& guess : labeller.likeliest(row_of(rows, i), top))
          results.back().emplace_back(guess.label, guess.index, guess.probability, guess.logit);
      }
      check_signals();
    });
    return results;
  }

  // Each term comes with whether it is subtracted. A name need not be UTF-8.
  py::list search(const Strings& addresses, std::vector<std::pair<std::variant<std::string, NamedImage>, bool>> terms,
                  int64_t top) const {
    Query query{.top = top};
    for (auto& [term, is_subtracted] : terms) {
      auto* image = std::get_if<NamedImage>(&term);
      query.terms.push_back(image != nullptr ? Term{as_sample(*image), is_subtracted}
                                             : Term{std::get<std::string>(term), is_subtracted});
    }
    std::vector<Hit> hits;
    {
      const py::gil_scoped_release released;
      hits = search_images(embedder_, addresses, open_images(addresses, {}), query, check_signals);
    }
    py::list found;
    for (const Hit& hit : hits) found.append(py::make_tuple(py::bytes(hit.image), hit.score));
    return found;
  }

 private:
  // Calls `encode(take)`.
  template <class Encode>
  py::array_t<float> collect(size_t count, const Encode& encode) const {
    py::array_t<float> rows({static_cast<int64_t>(count), embedder_.clip().config().embed_dim});
    float* next = rows.mutable_data();
    {
      const py::gil_scoped_release released;
      encode([&](const at::Tensor& batch) {
        next = std::copy_n(batch.contiguous().const_data_ptr<float>(), batch.numel(), next);
        check_signals();
      });
    }
    return rows;
  }

  Embedder embedder_;
  Labellers labellers_;
};

int run_program(const std::vector<std::string>& arguments) { return cli::run_program(arguments); }

// A path in a message need not be UTF-8.
void translate(std::exception_ptr error) {
  try {
    std::rethrow_exception(std::move(error));
  } catch (const Error& ours) {
    const std::string text = ours.what();
    py::set_error(PyExc_RuntimeError,
                  py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace")));
  }
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  using Released = py::call_guard<py::gil_scoped_release>;
  add_backend_maker(make_backend_in_python);
  set_plugin_hooks({.has_bf16 = [](c10::Device device) { return ask_python("has_bf16", device); },
                    .use_true_fp32 = [](c10::Device device) { ask_python("use_true_fp32", device); }});
  py::register_local_exception_translator(translate);
  module.def("run_program", run_program, Released());
  using Choice = const std::optional<std::string>&;
  module.def(
      "load",
      [](const std::string& model, const std::string& pretrained, Choice device, Choice precision,
         const std::string& language, const std::string& lora_base) {
        const ModelRequest request{
            .model = model, .pretrained = pretrained, .lora_base = lora_base, .language = language};
        return std::make_unique<Model>(request, device, precision);
      },
      Released());
  py::class_<Model>(module, "Model")
      .def("encode_texts", &Model::encode_texts)
      .def("encode_images", &Model::encode_images)
      .def("classify", &Model::classify, Released())
      .def("search", &Model::search);
}

}  // namespace diptych
