#include "commands/files.hpp"

#include <costate/models/files/files.hpp>

#include <iostream>

#include "commands/activity.hpp"
#include "data/writing.hpp"

namespace costate::program {

Table read_data(const std::string& source, const ColumnChoice& choice, ToyDraw toy,
                const ReadOptions& options) {
  Table table = [&] {
    const Activity activity("Reading " + source);
    return read_table(source, choice, toy, options);
  }();
  for (const std::string& remark : table.remarks) std::cerr << source << ": " << remark << '\n';
  return table;
}

void write_rows(const std::optional<std::string>& path, const Table& table, const Launch& launch) {
  if (!path) {
    std::cout << to_csv(table);
  } else if (launch.leads()) {
    detail::write_file(*path, path->ends_with(".npy") ? to_npy(table) : to_csv(table));
  }
}

}  // namespace costate::program
