#include "commands/files.hpp"

#include <iostream>

#include "commands/activity.hpp"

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

}  // namespace costate::program
