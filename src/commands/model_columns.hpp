#pragma once

// A model's columns as data has them. There a category is one column of labels, where the flow has
// a column of zeros and ones for each label.

#include <string>
#include <vector>

#include "data/table.hpp"
#include "runtime/model_files.hpp"

namespace costate::program {

using Labels = std::vector<std::string>;

class ModelColumns {
 public:
  /// `names` is empty, or has the features and then the conditions. So has `labels` the conditions.
  ModelColumns(std::vector<std::string> names, int features, int flow_conditions,
               std::vector<Labels> labels);
  template <class T>
  explicit ModelColumns(const FlowModel<T>& model)
      : ModelColumns(model.columns, model.flow.features(), model.flow.conditions(),
                     model.categories) {
    const auto range = model.attachments.find(range_attachment);
    if (range != model.attachments.end() &&
        range->second.values.size() == 2 * model.flow.conditions())
      range_ = range->second.values;
  }

  /// The least value of each of the flow's conditions in training, and then the greatest.
  static constexpr const char* range_attachment = "training.condition_range";

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] int features() const { return features_; }
  [[nodiscard]] int conditions() const { return static_cast<int>(labels_.size()); }
  [[nodiscard]] std::vector<std::string> condition_names() const;
  [[nodiscard]] std::vector<std::string> category_names() const;
  /// Empty for a condition that is a number.
  [[nodiscard]] const Labels& labels(int condition) const {
    return labels_[static_cast<std::size_t>(condition)];
  }
  /// A line for each category, since a column of numbers with units would become one unnoticed.
  [[nodiscard]] std::string describe_categories() const;
  /// The same, but with a prefix to the name of each feature.
  [[nodiscard]] ModelColumns with_prefix(const std::string& prefix) const;

  /// Gives the conditions of `table`, which begin at column `first`, the flow's form. Remarks on
  /// those that lie far outside the training data.
  [[nodiscard]] Matrix<double> for_flow(const std::string& source, Table table, int first) const;
  /// The inverse, for rows of features and conditions.
  [[nodiscard]] Table for_data(const Matrix<double>& rows) const;

 private:
  [[nodiscard]] std::string label_of(int condition) const;
  [[nodiscard]] std::vector<Index> places_of(const std::string& source, const Labels& found,
                                             int condition) const;
  void remark_if_far(const std::string& source, int condition, Index place,
                     const Vector<double>& values) const;

  std::vector<std::string> names_;
  int features_;
  int flow_conditions_;
  std::vector<Labels> labels_;
  Vector<double> range_;
};

/// The labels that the `count` conditions of `table` from column `first` on have, as a FlowModel
/// keeps them.
std::vector<Labels> categories_in(const std::string& source, const Table& table, int first,
                                  int count);

/// The number of the flow's conditions, for `count` conditions with these categories.
int flow_conditions(const std::vector<Labels>& categories, int count);

}  // namespace costate::program
