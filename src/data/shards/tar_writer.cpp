#include "data/shards/tar_writer.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/error.h"

namespace diptych {

TarWriter::TarWriter(const fs::path& path)
    : path_(path), file_(path), archive_(archive_write_new(), archive_write_free) {
  check(archive_write_set_format_ustar(archive_.get()));
  check(archive_write_open_fd(archive_.get(), file_.file().descriptor()));
}

void TarWriter::add(const std::string& name, std::string_view bytes) {
  const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(), archive_entry_free);
  archive_entry_set_pathname(entry.get(), name.c_str());
  archive_entry_set_size(entry.get(), std::ssize(bytes));
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  check(archive_write_header(archive_.get(), entry.get()));
  check(archive_write_data(archive_.get(), bytes.data(), bytes.size()));
}

void TarWriter::commit() {
  check(archive_write_close(archive_.get()));
  file_.commit();
}

void TarWriter::check(int64_t status) const {
  if (status < 0)
    fail("cannot write ", path_.string(), ": ", std::generic_category().message(archive_errno(archive_.get())));
}

}  // namespace diptych
