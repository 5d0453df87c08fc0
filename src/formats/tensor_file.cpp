#include "formats/tensor_file.h"

#include "formats/zip.h"

namespace diptych {
namespace {

Value read_torch_archive(const MappedFile& file, Verify verify) {
  const ZipReader zip(file.bytes);
  const std::string folder = zip.first_name().substr(0, zip.first_name().find('/') + 1);
  if (zip.contains(folder + "byteorder") && zip.view(folder + "byteorder") != "little") {
    fail("the file was written on a big-endian machine");
  }
  if (verify == Verify::kEverything) {
    zip.verify_all();
  } else {
    zip.verify(folder + "data.pkl");
  }
  const auto storage = [&](const std::string& key) { return zip.view(concat(folder, "data/", key)); };
  return read_pickle(zip.view(folder + "data.pkl"), storage, file.owner);
}

}  // namespace

Value read_tensor_file(const fs::path& path, Verify verify) {
  const MappedFile file = map_file(path);
  return in_context("cannot read " + path.string(), [&] {
    if (file.bytes.empty()) fail("the file is empty");
    if (looks_like_safetensors(file.bytes)) return read_safetensors(file);
    if (file.bytes.starts_with("PK")) return read_torch_archive(file, verify);
    if (file.bytes.starts_with("version https://git-lfs")) fail("this is a Git LFS pointer. Run `git lfs pull`.");
    if (file.bytes.starts_with('\x80')) fail("this is PyTorch's format from before 1.6. Load and save the file again.");
    fail("this is neither a safetensors nor a PyTorch file");
  });
}

void write_torch_archive(File& file, const Pickled& pickled, const std::function<HostTensor()>& next_storage) {
  ZipWriter zip(file);
  zip.add("archive/data.pkl", pickled.bytes);
  zip.add("archive/byteorder", "little");
  for (size_t key = 0; key < pickled.storages.size(); ++key)
    zip.add(concat("archive/data/", key), next_storage().bytes);
  zip.add("archive/version", "3\n");
  zip.finish();
}

void write_torch_file(const fs::path& path, const Value& value) {
  const Pickled pickled = write_pickle(value);
  AtomicFile output(path);
  auto next = pickled.storages.begin();
  write_torch_archive(output.file(), pickled, [&] { return (next++)->fetched(); });
  output.commit();
}

}  // namespace diptych
