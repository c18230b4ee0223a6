#include "commands/files.hpp"

#include <costate/models/files/files.hpp>

#include "commands/activity.hpp"
#include "data/writing.hpp"
#include "runtime/host.hpp"

namespace costate::program {

Table read_data(const std::string& source, const ColumnChoice& choice, ToyDraw toy,
                const ReadOptions& options) {
  Table table = [&] {
    if (const Host* const host = current_host(); host != nullptr && host->data != nullptr)
      return choose_from(source, std::move(*host->data), choice, options);
    const Activity activity("Reading " + source);
    return read_table(source, choice, toy, options);
  }();
  for (const std::string& remark : table.remarks) messages() << source << ": " << remark << '\n';
  return table;
}

void write_rows(const std::optional<std::string>& path, const Table& table, const Launch& launch) {
  if (!path) {
    results() << to_csv(table);
  } else if (launch.leads()) {
    detail::write_file(*path, path->ends_with(".npy") ? to_npy(table) : to_csv(table));
  }
}

}  // namespace costate::program
