// diptych._native, which python/diptych wraps. Nothing here holds the GIL while it works.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "api/embedder.h"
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

Embedder load(const std::string& model, const std::string& pretrained, const std::optional<std::string>& device,
              const std::optional<std::string>& precision, const std::string& language) {
  RuntimeOptions runtime{.device = device};
  if (precision) runtime.precision = in_context("precision", [&] { return from_name(kPrecisionNames, *precision); });
  return {{.model = model, .pretrained = pretrained, .language = language}, runtime};
}

// Calls `encode(take)`, and lets Ctrl-C through between batches.
template <class Encode>
py::array_t<float> collect(const Embedder& embedder, size_t count, const Encode& encode) {
  py::array_t<float> rows({static_cast<int64_t>(count), embedder.model().description().config.embed_dim});
  float* next = rows.mutable_data();
  {
    const py::gil_scoped_release released;
    encode([&](const at::Tensor& batch) {
      next = std::copy_n(batch.contiguous().const_data_ptr<float>(), batch.numel(), next);
      const py::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    });
  }
  return rows;
}

py::array_t<float> encode_texts(const Embedder& embedder, const std::vector<std::string>& texts) {
  return collect(embedder, texts.size(), [&](const auto& take) { embedder.encode_texts(texts, take); });
}

// Each is a name, and the bytes of an image file unless the name is its path.
py::array_t<float> encode_images(const Embedder& embedder,
                                 std::vector<std::pair<std::string, std::optional<std::string>>> images) {
  std::vector<Sample> samples;
  samples.reserve(images.size());
  for (auto& [name, bytes] : images) {
    samples.push_back({.name = name, .image = bytes ? EncodedImage(std::move(*bytes)) : FileRange{.path = name}});
  }
  return collect(embedder, samples.size(), [&](const auto& take) { embedder.encode_images(std::move(samples), take); });
}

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
  module.def("load", load, Released());
  py::class_<Embedder>(module, "Embedder").def("encode_texts", encode_texts).def("encode_images", encode_images);
}

}  // namespace diptych
