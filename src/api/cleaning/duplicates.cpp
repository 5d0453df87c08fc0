#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/tensor.h>

#include <bit>
#include <cstring>
#include <unordered_set>

#include "api/cleaning/cleaning.h"
#include "api/cleaning/sample_job.h"
#include "base/disjoint_sets.h"
#include "base/lines.h"
#include "base/log.h"
#include "data/tables/table_writer.h"
#include "dist/agreement.h"
#include "eval/neighbours.h"
#include "formats/npy.h"
#include "image/likeness.h"
#include "io/outputs.h"
#include "kernels/dots.h"
#include "report/cleaning_pages.h"
#include "report/html.h"

namespace diptych {
namespace {

// By embeddings alone, a strongly shrunk copy is further from its original than another photo of the same thing. So by
// default neighbours are found by the embedding and the colours together, and the pixels decide. A row holds those two,
// and then the bytes of the Likeness.
constexpr int64_t kColours = sizeof(Likeness::colours), kWordsOfLikeness = sizeof(Likeness) / sizeof(float);
constexpr double kLeastOfBothCosines = 0.9;  // Added up. Blank pictures have only that of their embeddings.
static_assert(sizeof(Likeness) % sizeof(float) == 0);
constexpr size_t kGroupsShown = 100, kShownInGroup = 14;

using ForEachRow = std::function<void(const std::function<void(const SampleRow&)>&)>;

std::vector<TableColumn> columns_of_duplicates() {
  using Type = TableColumn::Type;
  return {{"group", Type::kInteger},   {"set"},   {"image"},
          {"similarity", Type::kReal}, {"key"},   {"width", Type::kInteger},
          {"height", Type::kInteger},  {"sha256"}};
}

at::Tensor likenesses_of(const Batch& batch) {
  std::vector<float> values;
  for (int64_t i = 0; i < batch.size(); ++i) {
    const Likeness likeness = Likeness::of(picture_in(batch, i));
    std::ranges::copy(likeness.direction(), std::back_inserter(values));
    std::ranges::copy(std::bit_cast<std::array<float, kWordsOfLikeness>>(likeness), std::back_inserter(values));
  }
  return at::tensor(values).view({batch.size(), -1});
}

struct Member {
  SampleRow row;
  float similarity;  // To the closest of its group.
};
using DuplicateGroups = std::vector<std::vector<Member>>;

// Rows start with embeddings of that `width`, and with a `threshold` need nothing more. Each group has an image of the
// first collection.
DuplicateGroups group_images(const ForEachRow& for_each, const at::Tensor& rows, int64_t width,
                             std::optional<double> threshold) {
  std::vector<int64_t> chosen;  // An image with several captions counts once.
  std::unordered_set<size_t> names;
  for_each([&](const SampleRow& row) {
    if (names.insert(std::hash<std::string>()(row.name + row.sha256) + row.collection).second)
      chosen.push_back(row.number);
  });
  names = {};

  DisjointSets sets(chosen.size());
  std::vector<float> closest(chosen.size(), NAN);
  const auto row_of = [&](int64_t i) { return rows.const_data_ptr<float>() + chosen[i] * rows.stride(0); };
  const auto likeness_of = [&](int64_t i) {
    Likeness likeness{};
    std::memcpy(&likeness, row_of(i) + width + kColours, sizeof(likeness));
    return likeness;
  };
  const auto judge = [&](int64_t a, int64_t b) {
    if (!threshold && !likeness_of(a).is_copy_of(likeness_of(b))) return;
    sets.join(a, b);
    const float cosine = std::min(kernels::dot(row_of(a), row_of(b), width), 1.F);
    for (const int64_t i : {a, b}) closest[i] = std::fmax(closest[i], cosine);
  };
  for_each_close_pair(rows.narrow(1, 0, threshold ? width : width + kColours), chosen,
                      static_cast<float>(threshold.value_or(kLeastOfBothCosines)), judge);

  std::map<size_t, std::vector<Member>> by_first;
  size_t next = 0;
  for_each([&](const SampleRow& row) {
    if (next == chosen.size() || chosen[next] != row.number) return;
    if (!std::isnan(closest[next])) by_first[sets.first_of(next)].push_back({row, closest[next]});
    ++next;
  });
  DuplicateGroups groups;
  for (auto& [first, members] : by_first) {
    if (members[0].row.collection == 0) groups.push_back(std::move(members));
  }
  return groups;
}

void write_duplicates(const DuplicateGroups& groups, const CleaningOptions& options, const std::string& against) {
  check_table_replaceable(options.output, columns_of_duplicates());
  const std::unique_ptr<TableWriter> table = write_table(options.output, columns_of_duplicates());
  std::array<int64_t, 2> counts{};
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const auto& [row, similarity] : groups[i]) {
      table->add({i, row.collection == 0 ? "source" : "against", row.name, std::round(similarity * 1e4) / 1e4, row.key,
                  row.size.width, row.size.height, row.sha256});
      ++counts.at(row.collection);
    }
  }
  table->commit();
  log::info("Wrote ", counted(groups.size(), "group"), " of duplicates to ", options.output, ", with ",
            counted(counts[0], "image"), " of ", options.input.address,
            against.empty() ? "" : concat(" and ", counts[1], " of ", against));
}

// The least alike come first, since mistakes would be among them.
void write_duplicates_page(const DuplicateGroups& groups, std::span<const Collection> sets,
                           const CleaningOptions& options) {
  std::multimap<float, size_t> order;
  for (size_t i = 0; i < groups.size(); ++i)
    order.emplace(std::ranges::min(groups[i], {}, &Member::similarity).similarity, i);
  std::vector<report::ShownGroup> shown;
  for (const auto& [similarity, i] : order) {
    if (shown.size() == kGroupsShown) break;
    shown.push_back({concat("Group ", i), counted(groups[i].size(), "image")});
    for (const auto& [row, own] : std::span(groups[i]).first(std::min(groups[i].size(), kShownInGroup))) {
      shown.back().pictures.push_back({sets[row.collection].samples.get(), row.place,
                                       string_printf("%.3f, %d x %d%s", own, row.size.width, row.size.height,
                                                     row.collection == 0 ? "" : ", in the other set")});
    }
  }
  report::write_groups_page(
      options.html, "Duplicates in " + options.input.address,
      concat("<p>", shown.size(), " of ", counted(groups.size(), "group"), ", the least alike first.</p>\n"), shown,
      options.inference.loader.pixel_mode);
}

// X.npy and X.txt, as `embed` writes them.
void find_among_embeddings(const CleaningOptions& options, const DuplicateOptions& duplicates) {
  const std::string& path = options.input.address;
  if (!duplicates.threshold) fail_usage("embeddings have no pixels to compare, so give --threshold, such as 0.97");
  if (!duplicates.against.empty() || !options.html.empty())
    fail_usage("--against and --html need images, and not their embeddings");
  start_runtime({.device = "cpu", .threads = options.inference.runtime.threads});
  const MappedFile file = map_file(path);
  const auto shape = npy_matrix_shape(file.bytes);
  if (!shape) fail(path, " is not a whole float32 matrix, as `diptych embed` writes");
  const fs::path beside = EmbeddingWriter::names_beside(path);
  const MappedFile names = is_file(beside) ? map_file(beside) : MappedFile();
  if (!names.bytes.empty() && count_lines(names.bytes) != (*shape)[0])
    fail(beside.string(), " does not have a line for each row of ", path);
  const at::Tensor rows = at::from_blob(const_cast<char*>(&file.bytes[kNpyHeaderBytes]), *shape, at::kFloat);
  if (!rows.norm(2, 1).sub(1).abs().lt(0.01).all().item<bool>())
    fail("the rows of ", path, " do not all have unit length");
  const auto for_each = [&](const std::function<void(const SampleRow&)>& take) {
    std::string_view lines = names.bytes;
    for (int64_t i = 0; i < rows.size(0); ++i) {
      const Json name =
          parse_json(as_line(lines.empty() ? std::to_string(i) : std::string(take_line(lines))));  // As UTF-8.
      take({.number = i, .name = name, .key = std::to_string(i)});
    }
  };
  write_duplicates(group_images(for_each, rows, rows.size(1), duplicates.threshold), options, "");
}

Collection images_at(const std::string& address, const TableOptions& table, Purpose purpose) {
  TableOptions lenient = table;
  lenient.keeps_flawed_rows = true;
  return {.annotation = Annotation::kNone, .samples = std::move(open_images({address}, lenient, purpose)[0])};
}

}  // namespace

void find_duplicates(const Group& group, const CleaningOptions& options, const DuplicateOptions& duplicates) {
  const at::NoGradGuard no_grad;
  together(group, [&] {
    if (is_same_file(options.output, options.input.address) || is_same_file(options.output, duplicates.against))
      fail_usage("the groups would be written over ", options.output, ". Choose another --output.");
    if (group.is_rank0()) check_table_replaceable(options.output, columns_of_duplicates());
  });
  if (fs::path(options.input.address).extension() == ".npy") {
    run_on_rank0(group, [&] { find_among_embeddings(options, duplicates); });
    return;
  }
  std::vector<Collection> sets;
  std::unique_ptr<Embedder> model;
  std::unique_ptr<SampleJob> job;
  together(group, [&] {
    sets.push_back(images_at(options.input.address, options.input.table, Purpose::kCleaning));
    if (!duplicates.against.empty())
      sets.push_back(images_at(duplicates.against, options.input.table, Purpose::kValidation));
    model = std::make_unique<Embedder>(options.inference, start_runtime(options.inference.runtime, group.local_rank()));
    job =
        std::make_unique<SampleJob>(group, *model, options.output,
                                    model->identity().width + kColours + kWordsOfLikeness, "duplicates", "embeddings");
  });
  const auto describe = [&](const Batch& batch) {
    return at::cat({run_on_distinct_images(*model, batch), likenesses_of(batch)}, 1);
  };
  job->run(sets, "Embedding", describe, [&](const SampleRows& rows) {
    const DuplicateGroups groups = group_images([&](const auto& take) { rows.for_each(take); }, rows.matrix(),
                                                model->identity().width, duplicates.threshold);
    if (!options.html.empty()) write_duplicates_page(groups, sets, options);
    write_duplicates(groups, options, duplicates.against);
  });
}

}  // namespace diptych
