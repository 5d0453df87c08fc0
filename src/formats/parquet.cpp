#include "formats/parquet.h"

#include "base/error.h"

#ifdef DIPTYCH_NO_PARQUET

namespace diptych {

void require_parquet() {
  fail(
      "this program was built without Apache Arrow, which Parquet needs. Install conda-forge's libparquet or Apache's ",
      "libparquet-dev and build it again, or use the wheel.");
}

std::unique_ptr<ParquetReader> ParquetReader::open(const fs::path& /*path*/) {
  require_parquet();
  return nullptr;
}

std::unique_ptr<TableWriter> write_parquet(const fs::path& /*path*/, const std::vector<TableColumn>& /*columns*/) {
  require_parquet();
  return nullptr;
}

}  // namespace diptych

#else

#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/column_writer.h>
#include <parquet/file_reader.h>
#include <parquet/file_writer.h>
#include <parquet/statistics.h>

#include <nlohmann/json.hpp>

namespace diptych {
namespace {

constexpr int64_t kRowsInBatch = 16, kReadBufferBytes = 1 << 20, kBytesInRowGroup = 16 << 20;

void check_arrow(const arrow::Status& status) {
  if (!status.ok()) fail("not a whole Parquet file: ", trim(status.message()));
}

template <class T>
T value_in(arrow::Result<T> result) {
  check_arrow(result.status());
  return std::move(result).ValueUnsafe();
}

Json cell_of(const arrow::Array& array, int64_t row);

template <class Array>
Json text_cell(const arrow::Array& array, int64_t row) {
  return std::string(static_cast<const Array&>(array).GetView(row));
}

template <class Array>
Json bytes_cell(const arrow::Array& array, int64_t row) {
  const std::string_view bytes = static_cast<const Array&>(array).GetView(row);
  const auto* first = reinterpret_cast<const uint8_t*>(bytes.data());
  return Json::binary(std::vector(first, first + bytes.size()));
}

template <class Array>
Json list_cell(const arrow::Array& array, int64_t row) {
  const std::shared_ptr<arrow::Array> items = static_cast<const Array&>(array).value_slice(row);
  Json list = Json::array();
  for (int64_t i = 0; i < items->length(); ++i) list.push_back(cell_of(*items, i));
  return list;
}

Json struct_cell(const arrow::StructArray& array, int64_t row) {
  Json object = Json::object();
  for (int i = 0; i < array.num_fields(); ++i) object[array.type()->field(i)->name()] = cell_of(*array.field(i), row);
  return object;
}

// Numbers of any width by way of their text, and dates and the like as that.
Json scalar_cell(const arrow::Array& array, int64_t row) {
  std::string text = value_in(array.GetScalar(row))->ToString();
  if (!arrow::is_numeric(array.type_id()) && array.type_id() != arrow::Type::BOOL) return text;
  return Json::accept(text) ? Json::parse(text) : Json();
}

Json cell_of(const arrow::Array& array, int64_t row) {
  if (array.IsNull(row)) return nullptr;
  switch (array.type_id()) {
    case arrow::Type::STRING:
      return text_cell<arrow::StringArray>(array, row);
    case arrow::Type::LARGE_STRING:
      return text_cell<arrow::LargeStringArray>(array, row);
    case arrow::Type::STRING_VIEW:
      return text_cell<arrow::StringViewArray>(array, row);
    case arrow::Type::BINARY:
      return bytes_cell<arrow::BinaryArray>(array, row);
    case arrow::Type::LARGE_BINARY:
      return bytes_cell<arrow::LargeBinaryArray>(array, row);
    case arrow::Type::BINARY_VIEW:
      return bytes_cell<arrow::BinaryViewArray>(array, row);
    case arrow::Type::LIST:
      return list_cell<arrow::ListArray>(array, row);
    case arrow::Type::LARGE_LIST:
      return list_cell<arrow::LargeListArray>(array, row);
    case arrow::Type::FIXED_SIZE_LIST:
      return list_cell<arrow::FixedSizeListArray>(array, row);
    case arrow::Type::STRUCT:
      return struct_cell(static_cast<const arrow::StructArray&>(array), row);
    case arrow::Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      const int64_t index = coded.GetValueIndex(row);
      if (index < 0 || index >= coded.dictionary()->length()) fail("the file is damaged");
      return cell_of(*coded.dictionary(), index);
    }
    default:
      return scalar_cell(array, row);
  }
}

using parquet::arrow::SchemaField;

bool is_bytes(const SchemaField& field) {
  const arrow::Type::type type = field.field->type()->id();
  return type == arrow::Type::BINARY || type == arrow::Type::LARGE_BINARY || type == arrow::Type::BINARY_VIEW;
}

// Null if it has none.
const SchemaField* bytes_in(const SchemaField& field) {
  for (const SchemaField& child : field.children) {
    if (child.field->name() == "bytes" && is_bytes(child)) return &child;
  }
  return is_bytes(field) ? &field : nullptr;
}

void collect_leaves(const SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const SchemaField& child : field.children) collect_leaves(child, leaves);
}

bool may_have_nulls(const parquet::FileMetaData& file, int leaf) {
  for (int group = 0; group < file.num_row_groups(); ++group) {
    const auto statistics = file.RowGroup(group)->ColumnChunk(leaf)->statistics();
    if (!statistics || !statistics->HasNullCount() || statistics->null_count() > 0) return true;
  }
  return false;
}

Strings class_names_in(const parquet::FileMetaData& file, const std::string& column) try {
  const auto& metadata = file.key_value_metadata();
  if (!metadata || !metadata->Contains("huggingface")) return {};
  const Json features = parse_json(value_in(metadata->Get("huggingface"))).at("info").at("features");
  return features.at(column).value("names", Strings());
} catch (const Json::exception&) {
  return {};
}

class ArrowReader : public ParquetReader {
 public:
  explicit ArrowReader(const fs::path& path) {
    if (!File(path).is_regular()) fail("Parquet can only be read from a regular file");
    // Arrow's own allocator would keep what is freed, and its threads would compete with the model's.
    parquet::ReaderProperties reading(arrow::system_memory_pool());
    reading.enable_buffered_stream();
    reading.set_buffer_size(kReadBufferBytes);
    reading.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties decoding(/*use_threads=*/false);
    decoding.set_pre_buffer(false);
    decoding.set_batch_size(kRowsInBatch);
    parquet::arrow::FileReaderBuilder builder;
    check_arrow(builder.OpenFile(path.string(), /*memory_map=*/false, reading));
    reader_ = value_in(builder.memory_pool(arrow::system_memory_pool())->properties(decoding)->Build());
    for (const SchemaField& field : reader_->manifest().schema_fields) {
      const SchemaField* bytes = bytes_in(field);
      columns_.push_back({.name = field.field->name(),
                          .holds_bytes = bytes != nullptr,
                          .may_lack_bytes = bytes == nullptr || may_have_nulls(metadata(), bytes->column_index),
                          .class_names = class_names_in(metadata(), field.field->name())});
    }
  }

  const std::vector<ParquetColumn>& columns() const override { return columns_; }

  std::vector<int64_t> rows_in_groups() const override {
    std::vector<int64_t> rows(metadata().num_row_groups());
    for (int group = 0; group < std::ssize(rows); ++group) rows[group] = metadata().RowGroup(group)->num_rows();
    return rows;
  }

  Rows read(int64_t group, const Strings& columns) override {
    std::vector<int> leaves;
    for (const SchemaField& field : reader_->manifest().schema_fields) {
      if (std::ranges::count(columns, field.field->name()) > 0) collect_leaves(field, leaves);
    }
    const std::shared_ptr<arrow::RecordBatchReader> batches =
        value_in(reader_->GetRecordBatchReader({static_cast<int>(group)}, leaves));
    int64_t left = metadata().RowGroup(static_cast<int>(group))->num_rows(), next = 0;
    return [=, batch = std::shared_ptr<arrow::RecordBatch>()]() mutable -> std::optional<Json> {
      if (left-- <= 0) return std::nullopt;
      for (; !batch || next == batch->num_rows(); next = 0) {
        check_arrow(batches->ReadNext(&batch));
        if (!batch) fail("not a whole Parquet file: row group ", group, " ends early");
        check_arrow(batch->Validate());
      }
      Json row = Json::object();
      row.get_ref<Json::object_t&>().reserve(columns.size());  // Growing would copy the images.
      for (const std::string& name : columns) {
        const std::shared_ptr<arrow::Array> column = batch->GetColumnByName(name);
        if (!column) fail("there is not exactly one column '", name, "'");
        row[name] = cell_of(*column, next);
      }
      ++next;
      return row;
    };
  }

 private:
  const parquet::FileMetaData& metadata() const { return *reader_->parquet_reader()->metadata(); }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::vector<ParquetColumn> columns_;
};

parquet::schema::NodePtr node_of(const TableColumn& column) {
  using Type = TableColumn::Type;
  const auto [stored, meant] =
      column.type == Type::kText      ? std::pair(parquet::Type::BYTE_ARRAY, parquet::ConvertedType::UTF8)
      : column.type == Type::kInteger ? std::pair(parquet::Type::INT64, parquet::ConvertedType::INT_64)
                                      : std::pair(parquet::Type::DOUBLE, parquet::ConvertedType::NONE);
  return parquet::schema::PrimitiveNode::Make(column.name, parquet::Repetition::REQUIRED, stored, meant);
}

class ArrowWriter : public TableWriter {
 public:
  ArrowWriter(const fs::path& path, const std::vector<TableColumn>& columns)
      : title_("cannot write " + path.string()), columns_(columns), file_(path) {
    parquet::schema::NodeVector nodes;
    std::ranges::transform(columns, std::back_inserter(nodes), node_of);
    const auto schema = std::static_pointer_cast<parquet::schema::GroupNode>(
        parquet::schema::GroupNode::Make("schema", parquet::Repetition::REQUIRED, nodes));
    in_context(title_, [&] {
      const auto settings = parquet::WriterProperties::Builder().compression(parquet::Compression::SNAPPY)->build();
      writer_ = parquet::ParquetFileWriter::Open(
          value_in(arrow::io::FileOutputStream::Open(file_.file().path().string())), schema, settings);
    });
  }

  void add(const Json& row) override {
    in_context(title_, [&] {
      if (group_ == nullptr || bytes_in_group_ > kBytesInRowGroup) {
        group_ = writer_->AppendBufferedRowGroup();
        bytes_in_group_ = 0;
      }
      for (int i = 0; i < std::ssize(columns_); ++i) add_cell(columns_[i].type, *group_->column(i), row.at(i));
    });
  }

  void commit() override {
    in_context(title_, [&] { writer_->Close(); });
    file_.commit();
  }

 private:
  template <class Writer>
  void put(parquet::ColumnWriter& column, Writer::T value) {
    static_cast<Writer&>(column).WriteBatch(1, nullptr, nullptr, &value);
    bytes_in_group_ += sizeof(value);
  }

  void add_cell(TableColumn::Type type, parquet::ColumnWriter& column, const Json& value) {
    if (type == TableColumn::Type::kInteger) put<parquet::Int64Writer>(column, value.get<int64_t>());
    if (type == TableColumn::Type::kReal) put<parquet::DoubleWriter>(column, value.get<double>());
    if (type != TableColumn::Type::kText) return;
    const auto& text = value.get_ref<const std::string&>();
    put<parquet::ByteArrayWriter>(column, std::string_view(text));
    bytes_in_group_ += std::ssize(text);
  }

  std::string title_;
  std::vector<TableColumn> columns_;
  AtomicFile file_;
  std::unique_ptr<parquet::ParquetFileWriter> writer_;
  parquet::RowGroupWriter* group_ = nullptr;
  int64_t bytes_in_group_ = 0;
};

}  // namespace

void require_parquet() {}

std::unique_ptr<ParquetReader> ParquetReader::open(const fs::path& path) { return std::make_unique<ArrowReader>(path); }

std::unique_ptr<TableWriter> write_parquet(const fs::path& path, const std::vector<TableColumn>& columns) {
  return std::make_unique<ArrowWriter>(path, columns);
}

}  // namespace diptych

#endif
